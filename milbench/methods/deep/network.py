"""Calling a plugin's `nn.Module` on bags."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.methods.deep.loader import Block, Loader
from milbench.utils.device import track_gpu_time


class Output(NamedTuple):
    """The result of a module's `forward`: logits, and optionally instance scores and losses."""

    logits: Tensor
    instance_scores: Tensor | None = None
    losses: Tensor | None = None

    @staticmethod
    def concatenate(outputs: list[Output]) -> Output:
        """Return the outputs of consecutive bags as one."""
        if len(outputs) == 1:
            return outputs[0]
        fields = zip(*outputs, strict=True)
        return Output._make(None if parts[0] is None else torch.cat(parts) for parts in fields)


class Network:
    """A module on its device, called with scaled instances and the arguments that it declares.

    Parameters
    ----------
    module : nn.Module
    device : str
    center, scale : ndarray of shape (n_features,)
    n_outputs : int
    """

    def __init__(
        self, module: nn.Module, device: str, center: np.ndarray, scale: np.ndarray, n_outputs: int
    ) -> None:
        self.module = module.to(device)
        self.device = device
        self.n_outputs = n_outputs
        self.center = center
        self.scale = scale
        self.forward_parameters = set(signature(module.forward).parameters)
        self.name = type(module).__name__

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` as a tensor on the module's device."""
        return torch.as_tensor(array, device=self.device)

    def get_weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the module's `state_dict` as NumPy arrays."""
        state = self.module.state_dict()
        return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        """Load `weights`, a result of `get_weights`, into the module."""
        try:
            self.module.load_state_dict({name: self.to_tensor(w) for name, w in weights.items()})
        except RuntimeError as error:
            raise MilbenchError(
                f"{self.name} has changed since this model was trained. Train it again. {error}"
            ) from error

    def create_loader(self, bags: Bags, is_reused: bool = False) -> Loader:
        """Return a `Loader` with this network's scaling and device.

        Parameters
        ----------
        bags : Bags
            None may be empty.
        is_reused : bool
            Whether the bags will be read in each epoch.
        """
        if "positions" in self.forward_parameters and bags.positions is None:
            raise MilbenchError(
                f"{self.name} needs the position of each instance, and these bags have none. "
                "Slide files with `coords`, tiles and video features have them."
            )
        return Loader(bags, self.center, self.scale, self.device, is_reused)

    def __call__(
        self, block: Block, y: Tensor | None = None, targets: Tensor | None = None
    ) -> Output:
        """Run the module on a block of bags.

        Parameters
        ----------
        block : Block
        y, targets : Tensor, optional
            In training: the class indices, if the task has any, and the targets of its loss.

        Returns
        -------
        Output
        """
        x = block.x.float()
        arguments = {"positions": block.positions, "y": y, "targets": targets, "batch": block.batch}
        kwargs = {name: arguments[name] for name in self.forward_parameters & arguments.keys()}
        if "batch" not in kwargs:
            return self._forward_each_bag(x, block.batch.host_sizes, kwargs)
        return self._validate_output(self.module(x, **kwargs), (len(block.batch),), len(x))

    @torch.no_grad()
    def predict_logits(self, loader: Loader) -> Tensor:
        """Return the logits of whole bags, of shape (n_bags, n_outputs).

        Parameters
        ----------
        loader : Loader
        """
        self.module.eval()
        return torch.cat([self(block).logits for block in loader.iter_whole_bags()])

    @torch.no_grad()
    def predict_instance_scores(self, loader: Loader) -> Tensor:
        """Return the module's instance scores, or else each instance's logits as a singleton bag.

        Parameters
        ----------
        loader : Loader
        """
        self.module.eval()
        parts = []
        for block in loader.iter_whole_bags():
            scores = self(block).instance_scores
            if scores is None:
                singletons = loader.iter_whole_bags(as_singletons=True)
                return torch.cat([self(singleton).logits for singleton in singletons])
            parts.append(scores)
        return torch.cat(parts)

    def _forward_each_bag(self, x: Tensor, sizes: np.ndarray, kwargs: dict[str, Any]) -> Output:
        outputs = []
        start = 0
        for index, size in enumerate(sizes.tolist()):
            rows = slice(start, start + size)
            bag_kwargs = {
                name: None if values is None else values[rows if name == "positions" else index]
                for name, values in kwargs.items()
            }
            logits, scores, loss = self._validate_output(
                self.module(x[rows], **bag_kwargs), (), size
            )
            outputs.append(Output(logits[None], scores, None if loss is None else loss[None]))
            start += size
        return Output.concatenate(outputs)

    def _validate_output(
        self, result: Any, batch_shape: tuple[int, ...], n_instances: int
    ) -> Output:
        output = Output(*result) if isinstance(result, tuple) else Output(result)
        shapes = (*batch_shape, self.n_outputs), (n_instances, self.n_outputs), batch_shape
        for name, tensor, shape in zip(Output._fields, output, shapes, strict=True):
            if tensor is None and name != "logits":
                continue
            actual = tuple(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            if actual != shape:
                raise MilbenchError(
                    f"{self.name}.forward must return {name.replace('_', ' ')} of shape {shape}, "
                    f"but returned {actual}."
                )
        return output


@contextmanager
def deterministic_mode(device: str, seed: int) -> Iterator[None]:
    """Seed PyTorch and NumPy and use one thread. The previous state is restored on exit.

    Parameters
    ----------
    device : {"cpu", "cuda"}
    seed : int
    """
    n_threads = torch.get_num_threads()
    numpy_state = np.random.get_state()
    gpus = [torch.cuda.current_device()] if device == "cuda" else []
    enable_determinism = bool(gpus) and not torch.are_deterministic_algorithms_enabled()
    try:
        with torch.random.fork_rng(gpus), track_gpu_time(device):
            torch.set_num_threads(1)
            torch.set_flush_denormal(True)  # peaked attention produces them; they are slow
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)  # some modules shuffle with it
            if gpus:
                torch.cuda.manual_seed(seed)
            if enable_determinism:
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
                torch.use_deterministic_algorithms(True, warn_only=True)
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise MilbenchError(
            "The GPU ran out of memory. Use n_jobs=1, train on part of each bag with "
            "method.n_sampled=1024, or use device=cpu."
        ) from error
    finally:
        torch.set_num_threads(n_threads)
        torch.set_flush_denormal(False)
        np.random.set_state(numpy_state)
        if enable_determinism:
            torch.use_deterministic_algorithms(False)
