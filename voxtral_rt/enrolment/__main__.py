"""`python -m voxtral_rt.enrolment FOLDER DEVICE`: the process behind an `Enroller`.

It answers each `Job` with any number of `Progress` and one `Done`. After `Failed` it exits.
"""

import contextlib
import os
import queue
import sys
import threading
import traceback
from pathlib import Path

from voxtral_rt.children import become_child, read_request
from voxtral_rt.enrolment.jobs import Failed, Job, Progress
from voxtral_rt.errors import VoxtralError
from voxtral_rt.messages import Failure, pack

# A core that is fought over goes nine parts in ten to the engine, which admits streams for six. With a still lower
# priority, a busy machine would never finish a voice.
NICENESS = 10


def main(folder: str, device: str) -> None:
    answers = become_child()
    os.nice(NICENESS)
    if os.getsid(0) == os.getpid():  # Linux may share out the cores by session first, and this one has its own
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(NICENESS))
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def read_jobs() -> None:
        while True:
            jobs.put(read_request(Job))

    threading.Thread(target=read_jobs, daemon=True).start()
    try:
        # These imports take seconds: the parent may go away meanwhile.
        import torch

        from voxtral_rt.enrolment.worker import Worker

        torch.set_num_threads(max(1, torch.get_num_threads() // 2))  # leaves memory bandwidth to the engine
        worker = Worker(Path(folder), device)
        while True:
            answers.write(pack(worker.run(jobs.get(), lambda share: answers.write(pack(Progress(share))))))
    except VoxtralError as error:
        answers.write(pack(Failed(Failure(error.code, str(error)))))
    except BrokenPipeError:
        pass
    except Exception:
        traceback.print_exc()
    os._exit(1)  # an orderly exit would wait for the thread that is reading


if __name__ == "__main__":
    main(*sys.argv[1:])
