from trainable.data.reading.image_index import ImageIndex


def test_repeated_file_name_is_resolved_by_either_directory():
    names = [f"site{index % 50}/scene{index}/frame.jpg" for index in range(2000)]
    index = ImageIndex(names)
    for name in names:
        assert index.find_by_image_name("C:\\old\\" + name.replace("/", "\\"), "labels.csv") == [name]
        assert index.find_by_image_name("frame.jpg", name.replace("frame.jpg", "labels.csv")) == [name]
    assert len(index.find_by_image_name("frame", "site3/labels.csv")) == 40
    assert index.find_by_image_name("other.jpg", "labels.csv") == []
