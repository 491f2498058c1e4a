// A tool step and then a second turn, with the Vercel AI SDK's defaults. usage: node vercel_history.mjs FOLDER URL
import { createRequire } from "node:module";

const [folder, url] = process.argv.slice(2);
const require = createRequire(folder + "/");
const { generateText, stepCountIs, streamText, tool } = await import(require.resolve("ai"));
const { createOpenAI } = await import(require.resolve("@ai-sdk/openai"));
const { z } = await import(require.resolve("zod"));

const model = createOpenAI({ baseURL: url + "/v1", apiKey: "dummy" })("deepseek-chat");
const tools = { look: tool({ inputSchema: z.object({}), execute: async () => "a cat" }) };
const messages = [{ role: "user", content: "What is there?" }];
const first = await generateText({ model, tools, messages, stopWhen: stepCountIs(3) });
messages.push(...(first.responseMessages ?? first.response.messages), { role: "user", content: "And now?" });
console.log(await streamText({ model, tools, messages }).text);
