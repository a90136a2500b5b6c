"""What an image file says about who took it, where and when; and copies that say nothing."""

from facedet_fast.privacy.fields import Field, list_metadata
from facedet_fast.privacy.stripping import strip_metadata

__all__ = ["Field", "list_metadata", "strip_metadata"]
