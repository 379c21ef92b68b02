"""The TaskVine side of BenchmarkPipeline.

It prints its port, and a line once the workers are there. A line on stdin starts
the pipeline, and it prints another when the result is on disk.
"""

import sys

import ndcctools.taskvine as vine

workers, items = map(int, sys.argv[1:3])
expand, reduce, merge = sys.argv[3:6]

manager = vine.Manager(port=0)
manager.enable_peer_transfers()
manager.set_scheduler("files")
for setting in sys.argv[6:]:
    name, value = setting.split("=")
    if manager.tune(name, float(value)) != 0:
        sys.exit(f"TaskVine has no setting {name}")
print(manager.port, flush=True)

# A manager takes in workers only while it has a task.
manager.tune("wait-for-workers", workers)
manager.submit(vine.Task("true", cores=1))
while not manager.empty():
    manager.wait(5)
print("connected", flush=True)
sys.stdin.readline()


def submit(command, inputs, output_name, output):
    task = vine.Task(command)
    task.set_cores(1)
    for name, file in inputs.items():
        task.add_input(file, name)
    task.add_output(output, output_name)
    manager.submit(task)


def finish():
    while not manager.empty():
        task = manager.wait(5)
        if task and not task.successful():
            sys.exit(f"{task.command}: {task.result}, exit code {task.exit_code}: {task.output}")


# A reduce that is submitted with its expand mostly runs where that did.
# Submitted only when its expand has returned, it moves over ten times the bytes.
reference = manager.declare_file("reference", cache=True)
sums = {}
for item in range(1, items + 1):
    name, expanded, reduced = f"items/{item}", manager.declare_temp(), manager.declare_temp()
    submit(expand, {name: manager.declare_file(name), "reference": reference}, "expanded", expanded)
    submit(reduce, {"expanded": expanded}, "sum", reduced)
    sums[f"reduce/{item}/sum"] = reduced
finish()
submit(merge, sums, "merged", manager.declare_file("merged"))
finish()
print("done", flush=True)
sys.stdin.readline()
