"""Recognition, by name, of the image files that are dot masks of other images."""

import re
from collections import defaultdict
from collections.abc import Collection

from trainable.data.reading.image_index import LABEL_DIRECTORY_PATTERN, get_context, remove_suffix
from trainable.data.reading.labels import normalize_name

_MASK_AFFIX_PATTERN = re.compile(r"[-_ ]?dots?(?:map)?(?![a-z])|[-_ ](?:mask|gt|labels?|points|ann)$|^gt_")
_IMAGE_AFFIX_PATTERN = re.compile(r"[-_ ]?(?:cells?|image|img|raw)$")


def pair_dot_masks(image_names: Collection[str], other_names: Collection[str]) -> dict[str, str]:
    """Return the name of the image that each mask labels.

    A mask has its image's stem with an affix such as ``dots``, or lies in a label directory. A file that has a label
    file of its own among ``other_names`` is not a mask.
    """
    labelled_stems = set(map(remove_suffix, other_names))
    images, candidates = defaultdict(list), {}
    for name in image_names:
        *directories, file_name = normalize_name(name).split("/")
        stem = remove_suffix(file_name)
        image_stem = _MASK_AFFIX_PATTERN.sub("", stem).strip("-_ ")
        is_candidate = _MASK_AFFIX_PATTERN.search(stem) or any(map(LABEL_DIRECTORY_PATTERN.fullmatch, directories))
        if is_candidate and remove_suffix(name) not in labelled_stems:
            candidates[name] = (get_context(name), image_stem)
        else:
            for key in {stem, _IMAGE_AFFIX_PATTERN.sub("", stem)}:
                images[get_context(name), key].append(name)
    return {name: images[key][0] for name, key in candidates.items() if len(images[key]) == 1}
