"""A section for each family: its best config's shared memory, and one factor at a time around it."""

from cute_gemm.families import FAMILIES, parse_config
from cute_gemm.layout.banks import UNRULED
from tuner.findings import Study
from tuner.report.factors import factors
from tuner.report.markdown import Blocks, code, table
from tuner.result import Result


def studies(result: Result) -> Blocks:
    for study in result.findings.studies:
        yield f"## The {study.family} family"
        chosen = "the cost model's choice" if result.unmeasured else "this family's best config"
        yield f"Each table changes one thing in {chosen}, {code(study.centre)}."
        yield from factors(result, study)
        yield from _accesses(result, study)


def _accesses(result: Result, study: Study) -> Blocks:
    accesses = FAMILIES[study.family].shared_accesses(parse_config(study.centre), result.problem)
    yield "### Shared memory"
    yield table(
        [
            {
                "Access": access.name,
                "Instruction": code(access.instruction),
                "Swizzle": code(access.swizzle),
                "Wavefronts, predicted": f"{access.cost().wavefronts:g}",
                "Ideal": access.cost().ideal,
                "Times a launch": f"{access.executions:,}",
            }
            for access in accesses
        ]
    )
    if unruled := dict.fromkeys(access.instruction for access in accesses if not access.follows_banks):
        notes = (f"The count for {code(instruction)} {UNRULED[instruction]}." for instruction in unruled)
        yield f"{' '.join(notes)} Such counts are left out of every conflict figure in this report."
