"""Run a TensorRT engine. Each lane has its own context, stream and buffers, so that calls overlap."""

from typing import Any

import numpy as np

from crowdzoo.backends import gpu
from crowdzoo.backends.base import Backend, Images, Outputs
from crowdzoo.backends.cuda_memory import Memory, checked, cuda
from crowdzoo.backends.tensorrt.builder import import_package
from crowdzoo.backends.tensorrt.header import EngineHeader
from crowdzoo.errors import CrowdzooError

_UP, _DOWN = cuda.cudaMemcpyKind.cudaMemcpyHostToDevice, cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost


class TensorRtBackend(Backend):
    name = "tensorrt"

    def __init__(self, plan: bytes, header: EngineHeader, card: gpu.Card) -> None:
        self.device, self.precision = card.device, header.config.export.precision
        self.batch, self.max_side = header.max_batch, header.max_side
        self.lanes = gpu.batch_and_lanes(len(plan))[1]
        self._number = card.number
        trt, logger = import_package(header.package)
        checked(cuda.cudaSetDevice(card.number))
        self._runtime = trt.Runtime(logger)  # it must outlive the engine
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise CrowdzooError(f"{header.package} could not load the engine on {card.kind}")
        # Left to itself, each context would reserve room for the largest batch of the largest pictures.
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._lanes = gpu.Lanes(lambda: _Lane(engine, strategy))

    def run(self, images: Images) -> Outputs:
        checked(cuda.cudaSetDevice(self._number))  # the choice is per thread
        with self._lanes.borrow() as lane:
            return lane.run(images)


class _Lane:
    def __init__(self, engine: Any, strategy: Any) -> None:
        self._context = engine.create_execution_context(strategy)
        if self._context is None:
            raise CrowdzooError("TensorRT could not start the engine on this GPU, which may be out of memory")
        self._stream = checked(cuda.cudaStreamCreateWithFlags(cuda.cudaStreamNonBlocking))
        names = [engine.get_tensor_name(place) for place in range(engine.num_io_tensors)]
        self._pinned = {name: Memory(pinned=True) for name in names}
        self._on_device = {name: Memory(pinned=False) for name in names}
        self._scratch = Memory(pinned=False)

    def run(self, images: Images) -> Outputs:
        context, staged = self._context, self._pinned["image"].stage(images)
        if not context.set_input_shape("image", staged.shape):
            raise CrowdzooError(f"The engine does not take images of shape {staged.shape}")
        needed = max(1, context.update_device_memory_size_for_shapes())
        context.set_device_memory(self._scratch.address(needed), needed)
        outputs = {
            name: memory.array(tuple(context.get_tensor_shape(name)), np.float32)
            for name, memory in self._pinned.items()
            if name != "image"
        }
        addresses = {
            name: self._on_device[name].address(a.nbytes) for name, a in (outputs | {"image": staged}).items()
        }
        checked(
            cuda.cudaMemcpyAsync(addresses["image"], staged.ctypes.data, staged.nbytes, _UP, self._stream)
        )
        bound = all(context.set_tensor_address(name, address) for name, address in addresses.items())
        if not bound or not context.execute_async_v3(int(self._stream)):
            raise CrowdzooError("TensorRT could not run the engine. Its reason is printed above.")
        for name, array in outputs.items():
            checked(
                cuda.cudaMemcpyAsync(array.ctypes.data, addresses[name], array.nbytes, _DOWN, self._stream)
            )
        checked(cuda.cudaStreamSynchronize(self._stream))
        return {name: array.copy() for name, array in outputs.items()}
