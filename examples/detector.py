"""A YOLO-style detector of digits that decodes its own boxes, exported with default options.

Its one output joins boxes in pixels with scores from 0 to 1, which no single int8 scale can hold.
"""

from collections.abc import Callable
from functools import partial

import torch
from executorch.export import ExportSession
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import batched_nms, box_convert, box_iou

from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, Simulator, explain, export_model

SIDE, STRIDE, LARGEST, CLASSES = 64, 8, 40, 10
INPUT_SHAPE = (1, 1, SIDE, SIDE)
THRESHOLD = 0.5
# Any rounding tips a score that lies at the threshold, so its match may fall this far below it.
MARGIN = 0.1
LEAST_IOU = 0.95
LARGEST_SCORE_ERROR = 0.03


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Detector(nn.Module):
    """For each cell of the grid: a box's centre and size in pixels, then a score for each class."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            block(1, 8, 2), block(8, 16, 2), block(16, 32, 2), block(32, 48, 1), block(48, 48, 1)
        )
        self.box = nn.Conv2d(48, 4, 1)
        self.score = nn.Conv2d(48, CLASSES, 1)
        nn.init.constant_(self.score.bias, -4)  # Most cells are empty.
        steps = torch.arange(SIDE // STRIDE, dtype=torch.float32)
        self.register_buffer("grid", torch.stack(torch.meshgrid(steps, steps, indexing="xy")))

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        offsets, sizes = self.box(features).sigmoid().split(2, 1)
        centres = (offsets * 3 - 1 + self.grid) * STRIDE
        boxes = torch.cat([centres, sizes * LARGEST], 1)
        return torch.cat([boxes, self.score(features).sigmoid()], 1).flatten(2)


def scenes(digits: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Canvases with a digit in three of their quarters, and the output that each should give."""
    cells, half = SIDE // STRIDE, SIDE // 2
    images = 0.1 * torch.rand(count, *INPUT_SHAPE[1:])
    targets = torch.zeros(count, 4 + CLASSES, cells, cells)
    for image, target in zip(images, targets, strict=True):
        for quarter in torch.randperm(4)[:3].tolist():
            index = int(torch.randint(len(digits), ()))
            width, height = torch.randint(16, 29, (2,)).tolist()
            left = quarter % 2 * half + int(torch.randint(half - width + 1, ()))
            top = quarter // 2 * half + int(torch.randint(half - height + 1, ()))
            digit = F.interpolate(digits[index, None, None], (height, width), mode="bilinear")
            image[:, top : top + height, left : left + width] += digit[0]
            # The four cells around its centre answer for it.
            x, y = left + width / 2, top + height / 2
            column, row = int(x / STRIDE - 0.5), int(y / STRIDE - 0.5)
            around = target[:, row : row + 2, column : column + 2]
            around[:4] = torch.tensor([x, y, width, height])[:, None, None]
            around[4 + labels[index]] = 1
    return images, targets.flatten(2)


def trained(images: Tensor, targets: Tensor, steps: int = 900) -> nn.Module:
    model = Detector()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for rows in torch.randint(len(images), (steps, 16)):
        output, target = model(images[rows]), targets[rows]
        occupied = target[:, 4:].sum(1)
        box_loss = (output[:, :4] - target[:, :4]).abs().mean(1) * occupied / STRIDE
        score_loss = F.binary_cross_entropy(output[:, 4:], target[:, 4:], reduction="sum")
        optimizer.zero_grad()
        ((box_loss.sum() + score_loss) / occupied.sum()).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def corners(output: Tensor) -> Tensor:
    return box_convert(output[:4].T, "cxcywh", "xyxy")


def detections(output: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The cells and classes that are left after non-maximum suppression."""
    classes, cells = (output[4:] > threshold).nonzero().T
    kept = batched_nms(corners(output)[cells], output[4 + classes, cells], classes, 0.45)
    return cells[kept], classes[kept]


def unmatched(output: Tensor, other: Tensor, margin: float) -> int:
    """How many detections of `output` have none of the same class and place in `other`."""
    cells, classes = detections(output, THRESHOLD)
    other_cells, other_classes = detections(other, THRESHOLD - margin)
    overlaps = box_iou(corners(output)[cells], corners(other)[other_cells]) > 0.5
    return int((~(overlaps & (classes[:, None] == other_classes)).any(1)).sum())


def evaluate(model: nn.Module, images: Tensor, truth: Tensor, session: ExportSession) -> list[str]:
    """Prints the figures, and returns the targets that the program misses."""
    simulator, floats = Simulator(session), model(images)
    pairs = [(each, simulator(x[None])[0][0]) for each, x in zip(floats, images, strict=True)]
    overlaps = torch.cat(
        [box_iou(corners(a), corners(b)).diagonal()[detections(a, THRESHOLD)[0]] for a, b in pairs]
    )
    score_error = torch.cat([(a - b)[4:][a[4:] > THRESHOLD] for a, b in pairs]).abs().mean()
    tipped, different = (
        sum(unmatched(a, b, margin) + unmatched(b, a, margin) for a, b in pairs)
        for margin in (0, MARGIN)
    )
    false = sum(unmatched(*pair, 0) for pair in zip(floats, truth, strict=True))
    weighted = [each for each in explain(session).cpu_operators if each.multiply_accumulates]
    print(
        f"The float model makes {len(overlaps)} detections of {3 * len(images)} digits, "
        f"{false} of them false.\nThe program's boxes have a mean IoU of {overlaps.mean():.3f} "
        f"with them, and its scores are off by {score_error:.3f} on average.\n{different} "
        f"detections differ, and {tipped - different} more only tip over the threshold."
    )
    targets = {
        f"The mean IoU is below {LEAST_IOU}.": overlaps.mean() >= LEAST_IOU,
        f"The scores are off by over {LARGEST_SCORE_ERROR}.": score_error <= LARGEST_SCORE_ERROR,
        "The detections differ.": not different,
        f"Layers with weights are on the CPU: {', '.join(map(str, weighted))}": not weighted,
    }
    return [miss for miss, is_met in targets.items() if not is_met]


def prepare() -> tuple[nn.Module, NeutronRecipeConfig, Callable[[ExportSession], list[str]]]:
    """The trained model, its config, and the check of an export on digits that neither has seen."""
    torch.manual_seed(0)
    data = load_digits()
    digits, labels = torch.tensor(data.images).float() / 16, torch.tensor(data.target)
    training, held_out = torch.randperm(len(labels)).tensor_split([1400])
    images, targets = scenes(digits[training], labels[training], 3000)
    model = trained(images, targets)
    config = NeutronRecipeConfig(INPUT_SHAPE, calibration_data=images[:128].clone())
    return model, config, partial(evaluate, model, *scenes(digits[held_out], labels[held_out], 100))


def main() -> None:
    torch.set_num_threads(1)  # Its tensors are so small that threads only wait for each other.
    model, config, check = prepare()
    session = export_model(model, NXPRecipeType.INT8_PTQ_NEUTRON, config)
    print(explain(session).summary())
    if misses := check(session):
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main()
