"""Muon (Jordan et al., 2024) for convolutions.

PyTorch's own takes only 2-D weights, in bfloat16. timm's takes convolutions, but decouples the weight decay, which
here is added to the gradient as it is for Adam.
"""

import torch
from torch import Tensor

MOMENTUM = 0.9
STEP_SIZE = 2  # times the learning rate, so that one rate suits both this and Adam
MIN_CHANNELS = 17  # first layers and depthwise kernels have fewer, and are left to Adam
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315


def is_muon_parameter(name: str, parameter: Tensor) -> bool:
    """Return whether Muon trains the network's parameter `name`. The output layer is left to Adam for every method."""
    return not name.startswith("output.") and parameter.dim() > 1 and min(parameter.shape[:2]) >= MIN_CHANNELS


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and every singular value that is not tiny moved close to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__([{"params": parameters}], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(parameter)
            gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
            nesterov_update = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            direction = orthogonalize_matrix(nesterov_update.flatten(1)).reshape(parameter.shape)
            parameter.sub_(direction, alpha=STEP_SIZE * group["lr"])
