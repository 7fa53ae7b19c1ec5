from dataclasses import replace

import numpy as np
from scipy import ndimage
from support.corpus import get_corpus_path

from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.training.sagittal.crops import sample_crop
from SpineLabelerLib.training.sagittal.dataset import SagittalDataset


def test_labels_follow_image_through_random_warps():
    section = SagittalDataset(find_cases(get_corpus_path("train/mr-lumbar/spider-slabs"))[:1], 0).sections[0]
    coordinate_images = np.indices(section.image.shape, np.float32)
    errors_mm = []
    for seed in range(20):
        crops = [
            sample_crop(replace(section, image=image), (192, 128), 1.25, np.random.default_rng(seed))
            for image in coordinate_images
        ]
        for expected, point in zip(section.ground_truth.bodies, crops[0].ground_truth.bodies[:, :2], strict=True):
            is_in_crop = (point >= 0).all() and (point < (191, 127)).all()
            if is_in_crop and crops[0].valid_mask[tuple(np.rint(point).astype(int))]:
                source_point = [ndimage.map_coordinates(crop.image, point[:, None], order=1)[0] for crop in crops]
                errors_mm.append(np.linalg.norm(source_point - expected[:2]))
    assert max(errors_mm) < 3
