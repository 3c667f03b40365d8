"""From commands to functions that enqueue them. New CUDA C is compiled by NVRTC, all that a recording needs at once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dtrain.backends.cuda.array import DeviceArray
from dtrain.backends.cuda.blas import Blas
from dtrain.backends.cuda.commands import Command, Function, Gemm, Start
from dtrain.backends.cuda.device import Device
from dtrain.backends.cuda.source import module_source
from dtrain.errors import DtrainError


@lru_cache(maxsize=256)
def compile_module(nvrtc: Any, source: str, architecture: int) -> bytes:
    if architecture not in nvrtc.getSupportedArchs():
        raise DtrainError(
            f"the installed CUDA {'.'.join(map(str, nvrtc.getVersion()))} cannot compile for a GPU of compute "
            f"capability {architecture / 10}; install dtrain[cuda12] for an older GPU, or dtrain[cuda13] for a newer"
        )
    program = nvrtc.createProgram(source, "dtrain.cu", [], [])
    try:
        # Unless products and sums are rounded one by one, a value that two kernels compute may differ between them.
        nvrtc.compileProgram(program, [f"--gpu-architecture=sm_{architecture}", "--fmad=false"])
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC refused a generated kernel:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


class Linker:
    def __init__(self, device: Device, nvrtc: Any, blas: Blas, dtype: np.dtype[Any]) -> None:
        self._device, self._nvrtc, self._blas, self._dtype = device, nvrtc, blas, dtype
        self._kernels: dict[Function, int] = {}

    def load(self, commands: Sequence[Command]) -> None:
        functions = dict.fromkeys(command.function for command in commands if isinstance(command, Start))
        new = [function for function in functions if function not in self._kernels]
        if new:
            named = {f"{function.name}_{number}": function for number, function in enumerate(new)}
            image = compile_module(self._nvrtc, module_source(named, self._dtype), self._device.architecture)
            self._kernels.update(zip(new, self._device.load(image, list(named)), strict=True))

    def link(self, command: Command) -> Callable[[], None]:
        """The command must have been loaded, and must be kept for as long as the result, which holds only addresses."""
        if isinstance(command, Gemm):
            return self._blas.launcher(command)
        assert len(command.arguments) == len(command.function.parameters), command.function.name
        words = [item.address if isinstance(item, DeviceArray) else item for item in command.arguments]
        return self._device.launcher(self._kernels[command.function], command.grid, command.block, words)
