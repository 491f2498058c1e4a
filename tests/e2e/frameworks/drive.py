"""Do a list of jobs with one framework, and write what came of each: drive.py FRAMEWORK JOBS RESULTS

A framework's module has `converse(url, stream, prompts, shell)`, which yields the answer to each prompt,
and `report(url, stream, prompt, form)`, which returns an instance of `form`. `drive.mjs` does the same.
"""

import json
import sys
import traceback
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel


class UsageSummary(BaseModel):
    folder: str
    files_removed: int


def do(framework, url, stream, prompts, structured):
    result = {"answers": [], "ran": [], "error": None}

    def shell(command: str) -> str:
        """Run a command."""
        result["ran"].append(command)
        return f"output of {command}"

    try:
        if structured:
            result["answers"].append(framework.report(url, stream, prompts[0], UsageSummary).model_dump())
        else:
            for answer in framework.converse(url, stream, prompts, shell):
                result["answers"].append(answer)
    except Exception:
        result["error"] = traceback.format_exc(limit=-3)
    return result


if __name__ == "__main__":
    name, jobs, results = sys.argv[1:]
    framework = import_module(f"with_{name.replace('-', '_')}")
    done = {key: do(framework, **job) for key, job in json.loads(Path(jobs).read_text()).items()}
    Path(results).write_text(json.dumps(done))
