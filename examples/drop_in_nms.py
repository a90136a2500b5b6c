"""`fast_nms` takes the arguments of `torchvision.ops.nms`, for tensors or NumPy arrays."""

import torch

from facedet_fast import batched_nms, fast_nms

torch.manual_seed(0)
corners = torch.rand(12_005, 2) * 1000
boxes = torch.cat([corners, corners + 40 + torch.rand(12_005, 2) * 40], dim=1)
scores, classes = torch.rand(12_005), torch.randint(3, (12_005,))

kept = fast_nms(boxes, scores, 0.5)
print(f"kept {len(kept):,} of {len(boxes):,}")
print(
    "the same from NumPy:", fast_nms(boxes.numpy(), scores.numpy(), 0.5).tolist() == kept.tolist()
)
print("the best five, by class:", batched_nms(boxes, scores, classes, 0.5, max_output=5).tolist())
