"""No processor can reach instructions that it lacks. Each newer set's code has a section of its own."""

import re
import shutil
import subprocess

import pytest

from onnx_segops import get_library_path
from onnx_segops.schemas import SIGNATURES

pytestmark = pytest.mark.skipif(not shutil.which("objdump"), reason="needs binutils")

BASELINE, AVX2, AVX512 = range(3)
SECTIONS = {".segops_avx2": AVX2, ".segops_avx512": AVX512}
# In 64-bit code these first bytes mean only an EVEX or a VEX prefix. BMI2 has the latter too.
PREFIXES = {"62": AVX512, "c4": AVX2, "c5": AVX2}


def objdump(*options):
    command = ["objdump", *options, get_library_path()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def level_at():
    """Gives the instruction set that the code at an address may use."""
    headers = re.findall(r"^ *\d+ (\S+) +(\w+) +(\w+)", objdump("--section-headers"), re.MULTILINE)
    spans = {
        SECTIONS[name]: range(int(start, 16), int(start, 16) + int(size, 16))
        for name, size, start in headers
        if name in SECTIONS
    }
    if "x86-64" not in objdump("--file-headers"):
        pytest.skip("only x86-64 has several instruction sets")
    return lambda address: next((level for level, span in spans.items() if address in span), BASELINE)


@pytest.fixture(scope="module")
def instructions():
    listing = objdump("--disassemble", "--insn-width=15")
    found = re.findall(r"^ *(\w+):\t(?:6[4-7] )*(\w\w) [^\t]*\t(.*)", listing, re.MULTILINE)
    assert len(found) > 100_000
    return [(int(address, 16), first_byte, text) for address, first_byte, text in found]


def test_each_section_holds_its_own_instructions_and_no_newer(instructions, level_at):
    newest = {}
    for address, first_byte, text in instructions:
        needed = AVX512 if re.search(r"%k[0-7]", text) else PREFIXES.get(first_byte, BASELINE)
        level = level_at(address)
        assert needed <= level, f"{text} at {address:x}"
        newest[level] = max(needed, newest.get(level, BASELINE))
    assert list(newest) == list(newest.values())


def test_newer_code_is_entered_only_through_the_dispatch(instructions, level_at):
    """The dispatch calls one function per operator and instruction set, once it has asked the processor."""
    entries = {AVX2: set(), AVX512: set()}
    for address, _, text in instructions:
        if target := re.search(r"(\w+) <", text):
            to = int(target[1], 16)
            if level_at(to) > level_at(address):
                assert level_at(address) == BASELINE, f"{text} at {address:x}"
                entries[level_at(to)].add(to)
    assert len(entries[AVX2]) == len(entries[AVX512]) in (0, len(SIGNATURES))


def test_no_newer_code_runs_when_the_library_loads(level_at):
    size, start = (int(n, 16) for n in re.search(r"\.init_array +(\w+) +(\w+)", objdump("-h")).groups())
    pointers = re.findall(r"^(\w+) R_X86_64_RELATIVE +\*ABS\*\+(\w+)", objdump("-R"), re.MULTILINE)
    initializers = [int(to, 16) for at, to in pointers if start <= int(at, 16) < start + size]
    assert {level_at(address) for address in initializers} == {BASELINE}
