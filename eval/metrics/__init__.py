"""Average precision as the Pascal VOC devkit and pycocotools compute it."""
