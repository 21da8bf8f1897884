"""Two workers, started by the method that is named, each make 50 blocks of 3 MiB."""

import multiprocessing
import sys
import time


def work():
    # A fork server has finished starting, so its children are not held until they have probes.
    if sys.argv[1] == "forkserver":
        time.sleep(float(sys.argv[2]))
    for _ in range(50):
        bytearray(3 << 20)


if __name__ == "__main__":
    workers = [multiprocessing.get_context(sys.argv[1]).Process(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
