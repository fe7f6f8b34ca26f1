"""Ten binary datasets of the miproblems.org collection (Cheplygina and Tax, SIMBAD 2015)."""

# ruff: noqa: RUF012  (NamedBags declares `checksums` a ClassVar)

from pathlib import Path

import numpy as np

from ._named_bags import InstanceTable, NamedBags

BASE_URL = (
    "https://raw.githubusercontent.com/pevnak/MIProblems/11621590cc4ad6090daa607b699bf18fa0ee310b"
)


class _MIProblem(NamedBags):
    """The name of each subclass is that of its directory under `BASE_URL`."""

    classes = "negative", "positive"

    def _get_base_urls(self) -> list[str]:
        return [f"{BASE_URL}/{type(self).__name__}"]

    def _read_instances(self, *paths: Path) -> InstanceTable:
        data, bag_ids, labels = paths
        return np.loadtxt(data).T, np.loadtxt(bag_ids, int), np.loadtxt(labels, int)


class BrownCreeper(_MIProblem):
    """548 audio recordings, positive if they contain a brown creeper."""

    name = "brown_creeper"
    checksums = {
        "data.csv": "b8b02b514304a7be9f25c3d0516c35e6fb781ad472408d4d71ea8d0412ab95aa",
        "bagids.csv": "3244f75a82f7989b258495cdb33586bddfc318d20fc1cf59dfac498908f57700",
        "labels.csv": "9addef149fe7ecc46e19fc5a8f8d0e2b48c6cee259ced9ae516916ccc07eda25",
    }


class WinterWren(_MIProblem):
    """548 audio recordings, positive if they contain a winter wren."""

    name = "winter_wren"
    checksums = {
        "data.csv": "bc206d93a7b559648b294ea7397fb8ca7a12b9e37da5bc77dbd2888a701b1917",
        "bagids.csv": "1e23dfa900eb570bd9777b65f79436504d945eaf0fa3b5118601caf670dd20b9",
        "labels.csv": "27e3e8f0adc550d2b67bc628d7574eaf3b8bbe78896610d2262caef98cd14179",
    }


class CorelAfrican(_MIProblem):
    """Corel's 100 images of Africa against its 1,900 other images."""

    name = "corel_african"
    checksums = {
        "data.csv": "eea86b8163b3ae2dd5bd896277e4386ac145045453cf9cbd633a13d5d47bfde6",
        "bagids.csv": "5ac0a38e2611780adf2d71e2dfa830879e257456ef47c9df6183dd5a73c3cccc",
        "labels.csv": "d305968cfd25805d419927ca5377056bb8c96eaef4191512e2e64d8ec296f846",
    }


class CorelBeach(_MIProblem):
    """Corel's 100 images of beaches against its 1,900 other images."""

    name = "corel_beach"
    checksums = {
        "data.csv": "7b785f8121ded20e61ebcd93ae2e611ee786c1f15cefc6f9007431b31ed10c7f",
        "bagids.csv": "98fc4f9b5d76a3d22d869ccdb2afce29a7b47d237a4cb822669d43326f9672cc",
        "labels.csv": "f699fde4f7399b5fe67297ee3e7783482ef8f525c524245f627cc556e5881072",
    }


class Mutagenesis1(_MIProblem):
    """188 molecules as bags of bonds, positive if mutagenic."""

    name = "mutagenesis1"
    checksums = {
        "data.csv": "eb68dee20ac2667831c25dadb8e222333bd25691c7162e033dc21c3150e4b92e",
        "bagids.csv": "edbbd5617eb77304ca72a0493bc510e429e199df262912080eba04e50425a881",
        "labels.csv": "15faf44a4842315fd8cc7cae5db37b4e768c5187293994604fd14e5fc821da49",
    }


class Mutagenesis2(_MIProblem):
    """42 molecules as bags of bonds, positive if mutagenic."""

    name = "mutagenesis2"
    checksums = {
        "data.csv": "48bf3bec3ce496dac6f3c35f5cfde07746d2c77d7657d13f14af153d2d1adbde",
        "bagids.csv": "c8e89182fe52a77dfa78ede94934c91ed948486bcf820611cd34a685be23886b",
        "labels.csv": "9ca52a558e8ace487b17ecb33361312719e64b918af8f31de62bc564ddb0a8f8",
    }


class Newsgroups1(_MIProblem):
    """100 bags of posts, positive if one is from topic 1."""

    name = "newsgroups1"
    checksums = {
        "data.csv": "aea242fe904236e863bd0b28d893f2b2c64b394bda96263a98cc13d7706feee0",
        "bagids.csv": "f0c71e068bdfdbffd27b6b4f46185df1d29a25eba2911f6b9576e53c0b8933bf",
        "labels.csv": "e698964e9e5d19096a20bf81b6e80262eba7bfce604d4e143b64422c64181ad1",
    }


class Newsgroups2(_MIProblem):
    """100 bags of posts, positive if one is from topic 2."""

    name = "newsgroups2"
    checksums = {
        "data.csv": "a22392dbfaf0e9e055167ee48792cada794da3628821beea61296c9a4c92c25d",
        "bagids.csv": "03d9d9a650bb80aec0f88fda27588fe4dacf13618869e16a59edb577bc2251aa",
        "labels.csv": "f56c262421567568c861efd4f582c53e9f4b838637194963e34552689cccf848",
    }


class Newsgroups3(_MIProblem):
    """100 bags of posts, positive if one is from topic 3."""

    name = "newsgroups3"
    checksums = {
        "data.csv": "b32ebe14f8c86ee38b9b6eab08d70df984c5d5e78ad4323608a9050ab9d8edb2",
        "bagids.csv": "1b929447753446600e4973986b313abc137b0d1d9d6b73b6edad8ed4a8b3b739",
        "labels.csv": "41947f5df72d33580ac42e3510ad582d353cc2476b02f13a5c82946bc3cb736c",
    }


class Protein(_MIProblem):
    """193 protein sequences. The first feature, an index within the bag, does not leak labels."""

    name = "protein"
    checksums = {
        "data.csv": "89729a7b522718c998a1253cf89e5128a8d70e8ca22b956a2a43e7892fe06bb3",
        "bagids.csv": "c7edcb673f814c20dd50956a46a63dab5049d15304c16817c42e7991caf7dba8",
        "labels.csv": "c36b5b9e2fdc11039b9a9f711431a40dbdc7fb7661a47fe652b389bf7391d161",
    }
