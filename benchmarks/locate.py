"""What the aids of `--locate` cost a training step, against bare Python and Valgrind."""

import json
import shutil
import subprocess
from pathlib import Path

from benchmarks.bench import AS_FOR_USERS, Bench, Command, report

STEPS = """\
import json, resource, statistics, sys, time
import torch, torchvision
device, (batch, pixels, steps) = sys.argv[1], map(int, sys.argv[2:5])
model = torchvision.models.resnet50().to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
data, times = torch.rand(batch, 3, pixels, pixels, device=device), []
for _ in range(steps):
    started = time.perf_counter()
    optimizer.zero_grad()
    model(data).square().mean().backward()
    optimizer.step()
    model.fc.bias.sum().item()
    times.append(time.perf_counter() - started)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
with open(sys.argv[5], "a") as file:
    print(json.dumps([statistics.median(times[1:]), peak]), file=file)
"""


def _step(bench: Bench, command: Command) -> tuple[float, int]:
    """Seconds and megabytes. Under `--locate`, the last run is the one with the aids."""
    figures = bench.write("figures", "")
    subprocess.run([*command, figures], cwd=bench.folder, env=AS_FOR_USERS, check=True, capture_output=True)
    seconds, peak = json.loads(figures.read_text().splitlines()[-1])
    return seconds, peak


def locate(bench: Bench) -> None:
    script = bench.write("steps.py", STEPS)
    repro, python = bench.program("repro", "repro"), bench.program("repro", "python")
    sizes = [("cpu", "2", "64", "6"), ("cpu", "8", "224", "4")]
    sizes += [("cuda", batch, "224", "30") for batch in ("8", "128") if Path("/dev/nvidiactl").exists()]
    for size in sizes:
        work = "a ResNet-50 step under --locate, on {} at batch {} and {} pixels".format(*size)
        bare, bare_peak = _step(bench, [python, script, *size])
        aided, peak = _step(bench, [repro, "run", "--locate", script, "--", *size])
        report(f"{work}, in {peak} MB", aided, f"bare python, in {bare_peak} MB", bare)
        if size is sizes[0] and shutil.which("valgrind"):
            # Its quickest setting that still finds an overrun.
            checked, peak = _step(
                bench, ["valgrind", "--undef-value-errors=no", python, script, *size[:3], "2"]
            )
            report(work, aided, f"Valgrind, in {peak} MB", checked)
