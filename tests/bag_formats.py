"""The bags of bag_files.py in the formats that are not tables."""

import numpy as np
from bag_files import BAG_INDICES, FEATURES, IDS, IS_POSITIVE, MATRIX, create_frame, save_file

ARRAYS = [MATRIX[index == BAG_INDICES] for index in range(len(IDS))]

_ATTRIBUTES = "".join(f"@attribute '{name}' numeric\n" for name in FEATURES)
FLAT_ARFF = (
    f"% a comment\n@RELATION bags\n@ATTRIBUTE bag string\n{_ATTRIBUTES}@attribute kind{{0,1}}\n"
    f"@DATA\n{create_frame()[['bag', *FEATURES, 'label']].to_csv(index=False, header=False)}"
)
RELATIONAL_ARFF = (
    f"@relation bags\n@attribute name string\n@attribute bag relational\n{_ATTRIBUTES}@end bag\n"
    "@attribute class {0,1}\n@data\n"
) + "".join(
    "'{}', \"{}\", {:d}\n".format(name, r"\n".join(",".join(map(str, row)) for row in bag), label)
    for name, bag, label in zip(IDS, ARRAYS, IS_POSITIVE.tolist(), strict=True)
)
SVM = "# a comment\n" + "".join(
    f"{index}:{bag + 1}:{'+1' if IS_POSITIVE[bag] else '-1'} 1:{row[0]} 2:{row[1]} 3:{row[2]}\n"
    for index, (bag, row) in enumerate(zip(BAG_INDICES, MATRIX, strict=True))
)


def create_cell_array(values):
    cells = np.empty(len(values), object)
    cells[:] = list(values)
    return cells


def save_bag_directory(directory):
    directory.mkdir()
    for name, bag in zip(IDS, ARRAYS, strict=True):
        np.save(directory / f"{name}.npy", bag)
    save_file(directory, create_frame()[["bag", "label"]].drop_duplicates(), "labels.csv")
    return str(directory)
