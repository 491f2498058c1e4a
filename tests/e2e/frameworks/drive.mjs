// As drive.py, for the Vercel AI SDK: drive.mjs INSTALL_FOLDER JOBS RESULTS
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const [folder, jobs, results] = process.argv.slice(2);
const load = (name) => import(createRequire(`${folder}/`).resolve(name));
const [ai, { createOpenAI }, { z }] = await Promise.all(["ai", "@ai-sdk/openai", "zod"].map(load));

async function ask({ url, stream }, request) {
  const model = createOpenAI({ baseURL: `${url}/v1` }).responses("scripted");
  const options = { model, providerOptions: { openai: { store: false } }, ...request };
  if (!stream) return ai.generateText(options);
  const result = ai.streamText(options);
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result;
}

async function converse(job, done) {
  const shell = ai.tool({
    description: "Run a command.",
    inputSchema: z.object({ command: z.string() }),
    execute: ({ command }) => (done.ran.push(command), `output of ${command}`),
  });
  const messages = [];
  for (const content of job.prompts) {
    messages.push({ role: "user", content });
    const result = await ask(job, { messages, tools: { shell }, stopWhen: ai.stepCountIs(5) });
    // Version 7 moved the messages of all steps.
    messages.push(...((await result.responseMessages) ?? (await result.response).messages));
    done.answers.push(await result.text);
  }
}

async function report(job, done) {
  const schema = z.object({ folder: z.string(), files_removed: z.number().int() });
  const result = await ask(job, { prompt: job.prompts[0], output: ai.Output.object({ schema }) });
  done.answers.push(await result.output);
}

const all = {};
for (const [key, job] of Object.entries(JSON.parse(readFileSync(jobs, "utf8")))) {
  const done = (all[key] = { answers: [], ran: [], error: null });
  await (job.structured ? report : converse)(job, done).catch((error) => {
    done.error = error.stack ?? JSON.stringify(error);
  });
}
writeFileSync(results, JSON.stringify(all));
