"""Every option, declared once. The command line, the config file and the Python API all use these."""

import math
import os
import re
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any, Protocol

from streamfie.errors import UsageError, unknown_name

USUAL_MEMORY = 2_000_000_000


class Frame(Protocol):
    """A polars or pandas data frame."""

    @property
    def columns(self) -> Any: ...


def option(default: Any, text: str, metavar: str = "", **limits: Any) -> Any:
    """A field with its help text, and optionally `least`, `most` or `choices`."""
    return field(default=default, metadata={"help": text, "metavar": metavar, **limits})


@dataclass(frozen=True, kw_only=True)
class Options:
    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            limits = declared.metadata
            name = declared.name.replace("_", "-")
            if isinstance(value, os.PathLike):
                object.__setattr__(self, declared.name, os.fspath(value))
            elif isinstance(declared.default, tuple):
                object.__setattr__(self, declared.name, (value,) if isinstance(value, str) else tuple(value))
            elif value is None:
                continue
            elif "choices" in limits and value not in limits["choices"]:
                raise unknown_name(name, value, limits["choices"])
            elif "least" in limits:
                least = limits["least"]
                most = limits.get("most", math.inf)
                if not least <= value <= most or value == math.inf:
                    allowed = f"{least:,} or more" if most == math.inf else f"from {least:,} to {most:,}"
                    raise UsageError(f"--{name} must be {allowed}, not {value}.")

    def changed(self) -> dict[str, Any]:
        """Those that differ from their default. Fingerprints take only these, so that a new option outdates nothing."""
        return {name: value for name, value in asdict(self).items() if value != getattr(type(self), name)}


@dataclass(frozen=True, kw_only=True)
class Slurm(Options):
    """Start the workers as SLURM jobs, of one core each."""

    jobs: int = option(4, "Worker jobs.", least=1, most=10_000)
    partition: str | None = option(None, "Partition.")
    account: str | None = option(None, "Account.")
    walltime: str = option("04:00:00", "Time limit of each job.")
    interface: str | None = option(
        None, "Network interface that the nodes share, such as ib0. Without it, all stays on loopback."
    )
    directives: tuple[str, ...] = option((), "More sbatch options.")
    prologue: tuple[str, ...] = option((), "Shell lines to run before each worker.")
    logs: str = option("slurm-logs", "Folder on shared storage for the jobs' output.", "DIR")
    wait: float = option(3600.0, "Seconds to wait in the queue with no worker.", least=0)


@dataclass(frozen=True, kw_only=True)
class Compute(Options):
    """Where the work runs. None of these changes a result."""

    workers: int | None = option(
        None, "Local workers. [default: the cores it may use]", "N", least=1, most=4096
    )
    memory: str | None = option(
        None,
        "Memory for each worker, with its interpreter and atlas, such as 1GB or 512MiB. [default: about 2GB]",
        "SIZE",
    )
    processes: bool = option(False, "Run local workers as Dask processes. [default: only where that pays]")
    threads: bool = option(False, "Run local workers only as threads, which open no port.")
    scheduler: str | None = option(None, "Address of a running Dask cluster.", "ADDRESS")
    tls_ca: str | None = option(None, "For a tls:// scheduler: the authority's certificate.", "FILE")
    tls_cert: str | None = option(None, "For a tls:// scheduler: this client's certificate.", "FILE")
    tls_key: str | None = option(None, "For a tls:// scheduler: this client's key.", "FILE")
    slurm: Slurm | None = None
    wait: float = option(
        20.0, "Seconds to wait for a cluster whose workers are absent or stuck.", "SECONDS", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory_bytes == 0:
            raise UsageError("--memory 0 is too little. Write a size like 2GB or 512MiB.")
        if self.processes and self.threads:
            raise UsageError("Give --processes or --threads, not both.")

    @property
    def memory_bytes(self) -> int | None:
        if self.memory is None:
            return None
        size = re.fullmatch(r"(\d+(?:\.\d*)?) *(?:([KMGT])(I?))?B?", str(self.memory).strip().upper())
        if not size:
            raise UsageError(f"--memory {self.memory!r} is not a size. Write it like 2GB or 512MiB.")
        number, prefix, is_binary = size.groups()
        power = " KMGT".index(prefix or " ")
        return int(float(number) * (1024 if is_binary else 1000) ** power)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How input files are read."""

    cpgs: str | None = option(None, "CpG list, or wgbstools CpG dictionary.", "FILE")
    fasta: str | None = option(None, "Reference genome, in place of a CpG list.", "FILE")
    format: str | None = option(None, "Input format. [default: recognised from the content]", "NAME")
    as_counts: bool = option(False, "Store only per-CpG counts, which the read-level models cannot use.")
    taps: bool = option(False, "TAPS chemistry: converted cytosines are the methylated ones.")
    snps: str | None = option(
        None, "VCF or BED of variants whose CpGs to mask; or use a snps column in the sheet.", "FILE"
    )
    common_snps: str | None = option(None, "VCF or BED of common variants, such as dbSNP's.", "FILE")
    snp_quality: float = option(60.0, "Least genotype quality of a variant.", "GQ", least=0)
    common_snp_quality: float = option(15.0, "Least genotype quality of a common variant.", "GQ", least=0)
    min_mapq: int | None = option(
        None,
        "Alignments: least mapping quality. [default: 40; 10 for Bismark and long reads]",
        "N",
        least=0,
        most=255,
    )
    min_base_quality: int | None = option(
        None, "Alignments: least base quality. [default: 20; 0 for long reads]", "N", least=0, most=255
    )
    trim: str | None = option(
        None,
        "Alignments: bases to ignore at read ends; or four numbers, for 5' and 3' of mate 1, then of mate 2. "
        "[default: 3; 0 for long reads]",
        "N",
    )
    keep_duplicates: bool = option(False, "Alignments: use reads that are marked as duplicates.")
    mod_threshold: float = option(0.67, "Long reads: least probability for a call.", "P", least=0.5, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.trims(0)

    def trims(self, default: int) -> tuple[int, int, int, int]:
        text = str(default if self.trim is None else self.trim).replace(" ", "")
        if not re.fullmatch(r"\d{1,6}((,\d{1,6}){3})?", text):
            raise UsageError(f"--trim takes one number, or four such as 3,3,10,3, not {self.trim!r}.")
        numbers = [int(number) for number in text.split(",")]
        five_1, three_1, five_2, three_2 = numbers if len(numbers) == 4 else numbers * 4
        return five_1, three_1, five_2, three_2


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """What is fitted, and how."""

    model: str | None = option(
        None, "Model; fit --help lists them. [default: the most accurate one for the atlas]", "NAME"
    )
    solver: str = option("newton", "em takes the papers' own updates.", choices=("newton", "em"))
    max_rounds: int = option(10_000, "Most updates to take.", "N", least=0)
    tolerance: float | None = option(
        None,
        "Stop when at most this much log-likelihood is left to gain. "
        "[default: 0.0001, or 0.01 for models that re-estimate the atlas]",
        "X",
        least=0,
    )
    atlas_prior: float = option(
        1.0, "Weight, in reads, that pulls each atlas rate towards its CpG's pooled rate.", "W", least=0
    )
    min_cpgs: int | None = option(
        None, "Use only fragments with this many calls. [default: 1; 4 for uxm]", "N", least=1
    )
    joint: bool = option(False, "Re-estimate one atlas from all the samples together.")
    unknowns: int = option(0, "Cell types to learn from the cohort; implies --joint.", "K", least=0, most=50)
    restarts: int = option(4, "Random starts to try with --unknowns.", "N", least=1, most=1000)
    cell_types: tuple[str, ...] = option((), "Fit only these cell types.", "A,B")
    exclude: tuple[str, ...] = option((), "Leave these cell types out.", "A,B")
    group: tuple[str, ...] = option((), "Report the sum of some cell types; may be repeated.", "NAME=A,B")
    seed: int = option(0, "Seed for random starts.", "N", least=0)

    @property
    def is_joint(self) -> bool:
        return self.joint or self.unknowns > 0


@dataclass(frozen=True, kw_only=True)
class BuildOptions(Options):
    """How an atlas is estimated."""

    lambdas: str = option(
        "optimum",
        "paper takes the mean posterior, which is pulled to the middle.",
        choices=("optimum", "paper"),
    )
    min_cpgs: int = option(
        4, "Least calls of a fragment that counts towards U fractions.", "N", least=2, most=99
    )


@dataclass(frozen=True, kw_only=True)
class ValidateOptions(Options):
    """How an atlas is tried on its own donors."""

    model: tuple[str, ...] = option(
        (), "Model to try; may be repeated, to compare several. [default: that of fit]", "NAME"
    )
    background: tuple[str, ...] = option(
        (), "Cell types that make up most of your samples, such as blood's. [default: any]", "A,B"
    )
    depth: float | None = option(
        None,
        "Calls for each CpG in the mixtures. [default: the median donor's, or up to 30]",
        "X",
        least=0.01,
        most=1e6,
    )
    mixtures: int | None = option(
        None,
        "Mixtures to draw. [default: 90 to 900, and more for fewer markers]",
        "N",
        least=10,
        most=100_000,
    )
    seed: int = option(0, "Seed.", "N", least=0)


@dataclass(frozen=True, kw_only=True)
class MarkerOptions(Options):
    """How markers are chosen."""

    method: str = option(
        "haplotype", "Blocks unmethylated in one type, or CelFiE's TIMs.", choices=("haplotype", "tim")
    )
    top: int = option(100, "Most markers for each target.", "N", least=1, most=100_000)
    group: tuple[str, ...] = option((), "Target some cell types as one; may be repeated.", "NAME=A,B")
    min_depth: float | None = option(
        None, "Least depth. [default: 5 in every type; for TIMs, 15 in the median type]", "X", least=0
    )
    min_gap: float = option(0.3, "Least gap in methylation of a good marker.", "X", least=0.001, most=1)
    block_cpgs: int = option(5, "Blocks: least CpGs.", "N", least=1, most=100)
    block_span: int = option(300, "Blocks: most bases that so many CpGs may span.", "N", least=0, most=2000)
    window: int = option(250, "TIMs: bases to sum over, each way.", "N", least=0, most=100_000)


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """What the report compares."""

    group_by: tuple[str, ...] = option(
        (),
        "Sheet column to compare samples by; may be repeated. [default: the first three that make groups]",
        "COLUMN",
    )
    covariate: tuple[str, ...] = option(
        (), "Column to adjust the comparisons for, such as age or batch; may be repeated.", "COLUMN"
    )
    subject: str | None = option(None, "Column that says which samples are of one person.", "COLUMN")
    time: str | None = option(None, "Column that orders each subject's samples, for their courses.", "COLUMN")
    concentration: str | None = option(
        None, "Column of cell-free DNA in ng/ml, for genome equivalents per ml.", "COLUMN"
    )
    samples: str | Frame | None = option(
        None, "A sheet with a sample column, to add or correct metadata.", "FILE"
    )

    @property
    def columns(self) -> dict[str, Any]:
        """Those of the options that name columns, and are given."""
        return {name: value for name, value in vars(self).items() if name != "samples" and value}


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The file that `streamfie run` takes. Relative paths start from its folder."""

    atlas: str = option(MISSING, "streamfie's own atlas, or a published table.", "PATH")
    store: str = option(MISSING, "Store to make or add to.", "PATH")
    out: str = option(MISSING, "Folder for the results.", "DIR")
    samples: str | None = option(None, "Sample sheet.", "FILE")
    watch: str | None = option(None, "Pattern of input files, such as incoming/*.bam.", "PATH")
    regions: str | None = option(None, "Regions, if not the atlas's markers.", "FILE")
    thetas: str | None = option(None, "Thetas, with an Epistate lambdas table as the atlas.", "FILE")
    baseline: str | None = option(None, "Healthy controls to compare each sample with.", "FILE")
    settle_seconds: float = option(600.0, "A file this new may still be arriving.", least=0)
    read: ReadOptions = field(default_factory=ReadOptions)
    fit: FitOptions = field(default_factory=FitOptions)
    report: ReportOptions = field(default_factory=ReportOptions)
    compute: Compute = field(default_factory=Compute)


MIXTURES = ("uniform", "sparse", "plasma", "healthy")


@dataclass(frozen=True, kw_only=True)
class SimulationOptions(Options):
    """A simulated cohort."""

    samples: int = option(4, "Samples to draw.", "N", least=0, most=100_000)
    donors: int = option(0, "Pure reference samples to draw for each cell type.", "N", least=0, most=1000)
    cell_types: int = option(8, "Cell types.", "N", least=2, most=500)
    markers: int = option(400, "Markers.", "N", least=1, most=1_000_000)
    marker_cpgs: int = option(8, "Mean CpGs in a marker.", "N", least=1, most=1000)
    cpg_gap: int = option(40, "Mean bases from one CpG of a marker to the next.", "N", least=3, most=1000)
    spacing: int = option(3000, "Mean bases between markers.", "N", least=20, most=1_000_000)
    depth: float = option(30.0, "Coverage.", "X", least=0.001, most=100_000)
    fragment_length: int = option(167, "Mean bases in a fragment.", "N", least=2, most=1_000_000)
    genome_wide: bool = option(False, "Draw reads between the markers too.")
    mixture: str = option("uniform", "How the proportions are drawn.", choices=MIXTURES)
    correlation: float = option(0.0, "Chance that a call follows its fragment's state.", "X", least=0, most=1)
    donor_variation: float = option(0.0, "Spread between donors, on the logit scale.", "X", least=0, most=10)
    atlas_depth: float = option(0.0, "Coverage of the atlas; 0 for exact rates.", "X", least=0, most=1e6)
    conversion_error: float = option(0.0, "Chance that a call is flipped.", "X", least=0, most=0.5)
    missing_share: float = option(0.0, "Share of a cell type that the atlas lacks.", "X", least=0, most=1)
    seed: int = option(0, "Seed.", "N", least=0)


@dataclass(frozen=True, kw_only=True)
class MixOptions(Options):
    """In-silico mixtures."""

    mixtures: int = option(10, "Mixtures to draw.", "N", least=1, most=100_000)
    mixture: str = option("sparse", "How the proportions are drawn.", choices=MIXTURES)
    depth: float | None = option(
        None,
        "Calls for each CpG. [default: as deep as needs no fragment twice]",
        "X",
        least=0.001,
        most=10_000,
    )
    seed: int = option(0, "Seed.", "N", least=0)
