"""Minima, maxima and medians over sliding windows.

They are made of elementwise minima of shifted copies. For small windows that is several times
faster than torch's pooling and `median`, and it takes tensors of any type and rank.
"""

import torch


def extended(image: torch.Tensor, reach: int, dim: int) -> torch.Tensor:
    """The image with its first and last values repeated `reach` times along an axis."""
    shape = list(image.shape)
    shape[dim] = reach
    first, last = (image.narrow(dim, end, 1).expand(shape) for end in (0, -1))
    return torch.cat([first, image, last], dim)


def shifts(image: torch.Tensor, reach: int, dim: int) -> list[torch.Tensor]:
    """The image as seen from each place in a window that spans `reach` pixels to either side.

    It is mirrored at its ends, so that the last value counts no more than any other. `reach` must
    be less than its length.
    """
    first, last = (image.narrow(dim, start, reach) for start in (1, image.shape[dim] - 1 - reach))
    longer = torch.cat([first.flip(dim), image, last.flip(dim)], dim)
    return [longer.narrow(dim, start, image.shape[dim]) for start in range(2 * reach + 1)]


def minimum(image: torch.Tensor, reach: int, dims: tuple[int, ...] = (-2, -1)) -> torch.Tensor:
    """The least value within `reach` pixels along these axes."""
    return _extreme(image, reach, dims, largest=False)


def maximum(image: torch.Tensor, reach: int, dims: tuple[int, ...] = (-2, -1)) -> torch.Tensor:
    """The greatest value within `reach` pixels along these axes."""
    return _extreme(image, reach, dims, largest=True)


def median(images: list[torch.Tensor]) -> torch.Tensor:
    """The elementwise median of an odd number of images.

    Of any half of them and two more, neither the least nor the greatest can be the median. So both
    are dropped and another image is taken in, until one is left.
    """
    kept, waiting = images[: len(images) // 2 + 2], images[len(images) // 2 + 2 :]
    while len(kept) > 1:
        least, greatest = torch.minimum(kept[0], kept[1]), torch.maximum(kept[0], kept[1])
        between = []
        for image in kept[2:]:
            between.append(image.clamp(least, greatest))
            least, greatest = torch.minimum(least, image), torch.maximum(greatest, image)
        kept, waiting = between + waiting[:1], waiting[1:]
    return kept[0]


def _extreme(image: torch.Tensor, reach: int, dims: tuple[int, ...], largest: bool) -> torch.Tensor:
    """Each step joins two windows, so their width doubles."""
    choose = torch.maximum if largest else torch.minimum
    for dim in dims:
        image, width = extended(image, reach, dim), 1
        while step := min(width, 2 * reach + 1 - width):
            length = image.shape[dim] - step
            image = choose(image.narrow(dim, 0, length), image.narrow(dim, step, length))
            width += step
    return image
