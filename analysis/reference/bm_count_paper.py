"""Claims and figures of Liu et al., "Bipartite Matching for Crowd Counting with Point Supervision", IJCAI 2021."""

from dataclasses import dataclass

from analysis.claim_spec import ClaimSpec, Expectation, Measure, NoiseCondition
from analysis.metrics import EPOCH_SECONDS

SOURCE = "Liu et al., IJCAI 2021"
METHOD = "bm_count"
BASELINES = ("dm_count", "bayesian")
JITTER = 0.05  # of the image's height

CLAIMS = (
    ClaimSpec("BM-Count is more accurate than DM-Count and the Bayesian loss", baselines=BASELINES),
    ClaimSpec(
        "BM-Count degrades less under annotation noise",
        baselines=BASELINES,
        noise=({"jitter": JITTER},),
        measure=Measure.RISE,
    ),
    ClaimSpec("BM-Count trains faster than DM-Count", EPOCH_SECONDS, baselines=("dm_count",)),
    ClaimSpec("The matching helps", variants=("count, reg, rank",)),
    ClaimSpec("The rank loss helps", variants=("count, reg+",)),
    ClaimSpec(
        "λ from 1 to 4 makes little difference", parameter="lam", values=(2, 1, 4), expect=Expectation.EQUIVALENT
    ),
)

BENCHMARKS = {
    "shanghai_a": "ShanghaiTech A",
    "shanghai_b": "ShanghaiTech B",
    "ucf_qnrf": "UCF-QNRF",
    "nwpu": "NWPU-Crowd",
    "jhu": "JHU-CROWD++",
    "ucf_cc_50": "UCF_CC_50",
}

# The paper's Table 3, in its order, with the full loss last.
VARIANTS = ("count", "count, reg, rank", "count, reg+", "count, rank+", "count, reg+, rank+")
VARIANT_NOTE = "A plus marks a term that uses the matching."

CROPS = {"shanghai_a": 256, "shanghai_b": 512, "ucf_qnrf": 512, "nwpu": 384, "jhu": 384}
MAX_SHORTER_SIDES = {"ucf_qnrf": 2048, "nwpu": 1920}
BATCH_SIZE = 10
LEARNING_RATE = 1e-5
WEIGHT_DECAY = 1e-4
LOSS_WEIGHTS = {"method_lam": 2, "method_alpha": 2, "method_beta": 3}
ACTIVATIONS = {"bm_count": "relu", "dm_count": "relu", "bayesian": "abs"}  # each method's authors' own
FORMAT_1_ACTIVATION = "relu"

# The paper states no protocol. These values are those of DM-Count's code, whose set-up it follows.
TRAINING_IMAGE_COUNTS = {"shanghai_a": 300, "shanghai_b": 400, "ucf_qnrf": 1081, "nwpu": 3109, "jhu": 2272}
TEST_IMAGE_COUNTS = {"shanghai_a": 182, "shanghai_b": 316, "ucf_qnrf": 334, "nwpu": 1500, "jhu": 1600}
SELECTED_ON_TEST_SET = ("shanghai_a", "shanghai_b")
EPOCHS = 1000
VALIDATION_INTERVAL = 5


@dataclass(frozen=True)
class PublishedMetrics:
    """One table of the paper. `values` maps a benchmark, then a method or variant, to one value for each metric."""

    metrics: tuple[str, ...]
    values: dict[str, dict[str, tuple[float, ...]]]

    def get_value(self, benchmark: str | None, name: str, metric: str) -> float | None:
        """Return one published value, or None if the paper has none."""
        row = self.values.get(benchmark or "", {}).get(name)
        return row[self.metrics.index(metric)] if row and metric in self.metrics else None


# Table 1
ACCURACY = PublishedMetrics(
    ("mae", "rmse"),
    {
        "ucf_qnrf": {
            "pixel": (106.8, 183.7),
            "bayesian": (88.7, 154.8),
            "dm_count": (85.6, 148.3),
            "bm_count": (81.2, 138.6),
        },
        "nwpu": {"bayesian": (105.4, 454.2), "dm_count": (88.4, 388.6), "bm_count": (83.4, 358.4)},
        "shanghai_a": {
            "pixel": (68.6, 110.1),
            "bayesian": (62.8, 101.8),
            "dm_count": (59.7, 95.7),
            "bm_count": (57.3, 90.7),
        },
        "shanghai_b": {"pixel": (8.5, 13.9), "bayesian": (7.7, 12.7), "dm_count": (7.4, 11.8), "bm_count": (7.3, 11.4)},
        "jhu": {"bayesian": (75.0, 299.9), "dm_count": (63.9, 268.7), "bm_count": (61.5, 263.0)},
    },
)

# Table 2
MAP_QUALITY = PublishedMetrics(
    ("psnr", "ssim"),
    {
        "ucf_qnrf": {"dm_count": (40.68, 0.6966), "bm_count": (45.59, 0.7093)},
        "nwpu": {"dm_count": (46.39, 0.8641), "bm_count": (50.37, 0.8658)},
        "shanghai_a": {"dm_count": (34.43, 0.4463), "bm_count": (39.54, 0.5123)},
        "shanghai_b": {"dm_count": (44.09, 0.8533), "bm_count": (47.08, 0.8537)},
        "jhu": {"dm_count": (41.85, 0.6951), "bm_count": (46.95, 0.7034)},
    },
)

# Table 3
ABLATION = PublishedMetrics(
    ("mae", "rmse"),
    {
        "shanghai_a": {
            "count": (65.3, 106.5),
            "count, reg, rank": (62.4, 100.3),
            "count, reg+": (59.8, 96.2),
            "count, rank+": (58.9, 93.7),
            "count, reg+, rank+": (57.3, 90.7),
        }
    },
)

# Table 4: seconds for an epoch on an NVIDIA 2080 Ti
TIMING = PublishedMetrics(
    ("seconds",),
    {
        "ucf_qnrf": {"dm_count": (92.2,), "bm_count": (60.2,)},
        "nwpu": {"dm_count": (179.4,), "bm_count": (84.5,)},
        "jhu": {"dm_count": (155.8,), "bm_count": (75.5,)},
        "shanghai_a": {"dm_count": (19.0,), "bm_count": (6.1,)},
    },
)

# Table 5: under JITTER
ROBUSTNESS = PublishedMetrics(
    ("mae", "rmse"),
    {
        "ucf_qnrf": {
            "pixel": (144.1, 232.5),
            "bayesian": (108.4, 187.2),
            "dm_count": (105.6, 181.6),
            "bm_count": (96.1, 161.3),
        }
    },
)


def get_published_value(benchmark: str | None, method: str, metric: str, noise: NoiseCondition) -> float | None:
    """Return a method's published test metric under a noise condition, or None if the paper has none."""
    tables = (ACCURACY, MAP_QUALITY) if not noise else (ROBUSTNESS,) if noise == {"jitter": JITTER} else ()
    return next(filter(None, (table.get_value(benchmark, method, metric) for table in tables)), None)
