"""One case in PyTorch, written for speed: all data on the device, fused SGD, and no wait within an epoch.

Prints `epochTime=SECONDSs` after each epoch. compare.py runs it, with the folder above on the path.
"""

import argparse
import time
from itertools import pairwise

import torch
from cases import CASES
from torch import nn
from torch_peer import build


def feed_forward(sizes):
    layers = [module for pair in pairwise(sizes) for module in (nn.Linear(*pair), nn.Sigmoid())]
    return nn.Sequential(*layers[:-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("data")
    parser.add_argument("--device", required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    case, device = CASES[options.case], torch.device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # cuDNN would use TF32 for convolutions unless it is told not to.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    model, x, y, rows, _ = build(case.job, options.data, case.frames)
    model, x, y = (feed_forward(case.layers) if case.layers else model).to(device), x.to(device), y.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)

    def criteria(inputs, labels):
        if case.job == "lstm":
            inputs, labels = inputs.transpose(0, 1), labels.T.flatten()
        scores = model(inputs).flatten(0, -2)
        loss = nn.functional.cross_entropy(scores, labels)
        return loss, torch.stack([loss.detach(), (scores.argmax(1) != labels).float().mean()])

    if options.compile:
        criteria = torch.compile(criteria, mode="reduce-overhead")
    for _ in range(options.epochs):
        start, totals = time.perf_counter(), torch.zeros(2, device=device)
        for batch in torch.randint(len(x), (options.steps, rows), device=device):
            optimizer.zero_grad()
            torch.compiler.cudagraph_mark_step_begin()
            loss, figures = criteria(x[batch], y[batch])
            totals += figures
            loss.backward()
            optimizer.step()
        entropy, errors = (totals / options.steps).tolist()
        print(f"ce = {entropy:.4f}; errors = {errors:.4f}; epochTime={time.perf_counter() - start:.6f}s", flush=True)


if __name__ == "__main__":
    main()
