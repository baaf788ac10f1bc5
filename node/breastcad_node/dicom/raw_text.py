"""Copying text attributes without decoding them.

A PACS files an object by the bytes of its names and identifiers. Decoding and re-encoding changes
bytes that are invalid in the declared character set.
"""

from pydicom import Dataset, config
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import Tag, TagType
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR


def copy_element(dataset: Dataset, name: TagType) -> DataElement:
    """Return the element `name` of `dataset`, with all text that is not yet decoded as bytes."""
    tag = Tag(name)
    raw = dataset.get_item(tag)
    if isinstance(raw, RawDataElement) and dictionary_has_tag(tag):
        vr = dictionary_VR(tag)
        if vr in CUSTOMIZABLE_CHARSET_VR:
            return DataElement(tag, vr, raw.value, validation_mode=config.IGNORE)
    element = dataset[tag]
    if element.VR == "SQ":
        return DataElement(tag, "SQ", [_copy_dataset(item) for item in element.value])
    return element


def _copy_dataset(source: Dataset) -> Dataset:
    dataset = Dataset()
    for tag in list(source.keys()):
        dataset.add(copy_element(source, tag))
    return dataset
