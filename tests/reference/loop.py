"""The usual training loop: a JPEG decoded for every crop, the whole network in float32, and a plain loss."""

import numpy as np
import torch
from PIL import Image

from tests.reference.bm_count import bm_count_loss
from tests.reference.dm_count import dm_count_loss

LOSSES = {
    "bm_count": bm_count_loss,
    "dm_count": lambda output, points: dm_count_loss(output[:, 0].relu(), points),
}


class Crops(torch.utils.data.Dataset):
    def __init__(self, samples, crop):
        self.samples, self.crop = samples, crop

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        sample, side = self.samples[index], self.crop
        image = Image.open(sample.image).convert("RGB")
        left, top = (int(torch.randint(max(0, length - side) + 1, ())) for length in image.size)
        pixels, points = np.array(image.crop((left, top, left + side, top + side))), sample.points - (left, top)
        points = points[((points >= 0) & (points < side)).all(1)]
        if torch.rand(()) < 0.5:
            pixels, points = pixels[:, ::-1].copy(), np.abs((side - 0.01, 0) - points)
        return torch.from_numpy(pixels).permute(2, 0, 1).contiguous(), torch.from_numpy(points).float()


def _collate(crops):
    images, points = zip(*crops, strict=True)
    return torch.stack(images), list(points)


def iter_plain_epochs(network, method, samples, train, device):
    """Yields after each epoch. On a GPU three processes load the data, as in DM-Count's code."""
    network = network.to(device, memory_format=torch.contiguous_format)
    adam = torch.optim.Adam([weight for weight in network.parameters() if weight.requires_grad], 1e-5)
    cuda = device.type == "cuda"
    loader = torch.utils.data.DataLoader(
        Crops(samples, train.crop), train.batch_size, True, num_workers=3 * cuda, collate_fn=_collate, pin_memory=cuda
    )
    while True:
        for images, points in loader:
            output = network(images.to(device).permute(0, 2, 3, 1))
            loss = LOSSES[method](output, [image_points.to(device) for image_points in points])["total"]
            adam.zero_grad()
            loss.backward()
            adam.step()
        yield loss.item()
