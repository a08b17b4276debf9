"""The emulator gives known answers, and its checks fire. Other tests rely on both."""

import numpy as np
import pytest

from . import ptx

X = np.arange(128, dtype=np.float32)

# Each of two programs swaps its two warps' elements, through shared memory.
SWAP = """swap(
    .param .u64 source,
    .param .u64 result
)
{
    ld.param.b64 %rd1, [source];
    ld.param.b64 %rd2, [result];
    mov.u32 %r1, %tid.x;
    mad.lo.s32 %r2, %ctaid.x, 64, %r1;
    mad.wide.u32 %rd3, %r2, 4, %rd1;
    mad.wide.u32 %rd4, %r2, 4, %rd2;
    shl.b32 %r3, %r1, 2;
    xor.b32 %r4, %r3, 128;
    setp.lt.s32 %p1, %r2, 128;
    ld.global.nc.b32 %r5, [%rd3];
    st.shared.b32 [%r3], %r5;
    @%p1 bar.sync 0;
    ld.shared.b32 %r6, [%r4];
    st.global.b32 [%rd4], %r6;
    ret;
}"""


def run(text, shared_bytes=256):
    source, result = ptx.Allocation(X.copy()), ptx.Allocation(0 * X, writable=True, filled=False)
    ptx.run(text, [source, result], programs=2, threads=64, shared_bytes=shared_bytes)
    return result.array


def test_a_sound_kernel_gives_its_result():
    np.testing.assert_array_equal(run(SWAP), X.reshape(2, 2, 32)[:, ::-1].ravel())


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("[%rd3]", "[%rd3+4]", "array 0 is out of bounds"),
        ("[%rd3]", "[%rd3+-4]", "array 0 is out of bounds"),
        ("[%rd3]", "[%rd1+2]", "array 0 is misaligned"),
        ("[%r4]", "[%r4+4]", "shared memory is out of bounds"),
        ("@%p1 bar.sync 0;", "", "shared memory races with a store"),
        ("ret;", "st.shared.b32 [%r3], %r6;", "shared memory races with a load"),
        ("%p1, %r2, 128", "%p1, %r2, 100", "only some of 64 threads"),
        ("%rd4, %r2", "%rd4, %r1", "array 1 races with a store"),
        ("st.global", "@!%p1 st.global", "byte 0 of array 1 was never stored"),
        ("[%rd4]", "[%rd3]", "a store is to an operand"),
        ("[%rd3]", "[%rd4]", "non-coherent load"),
    ],
)
def test_a_fault_is_reported(right, wrong, complaint):
    with pytest.raises(ptx.Fault, match=complaint):
        run(SWAP.replace(right, wrong))


@pytest.mark.parametrize("instruction", ["ex2.f32 %r6, %r6;", "add.ftz.f32 %r6, %r6, %r6;"])
def test_an_unknown_instruction_is_not_guessed_at(instruction):
    with pytest.raises(NotImplementedError):
        run(SWAP.replace("ret;", instruction))


NAN, ONE = "0f7FC00000", "0f3F800000"


@pytest.mark.parametrize(
    ("instructions", "bits"),
    [
        (f"max.f32 %r6, {NAN}, {ONE};", 0x3F800000),
        (f"setp.ne.f32 %p2, {NAN}, {ONE}; selp.b32 %r6, 1, 2, %p2;", 2),
        (f"setp.leu.f32 %p2, {NAN}, {ONE}; selp.b32 %r6, 1, 2, %p2;", 1),
        ("shr.s32 %r6, -8, 40;", 0xFFFFFFFF),
        ("mul.hi.u32 %r6, -1, 3;", 2),
        ("bfe.s32 %r6, 0xF0, 4, 4;", 0xFFFFFFFF),
        ("prmt.b32 %r6, 0x44332211, 0x88776655, 0xF740U;", 0xFF885511),
        (f"cvt.rn.bf16x2.f32 %r6, {ONE}, 0f40008001;", 0x3F804001),
        ("cvt.rzi.s32.f32 %r6, 0f7F800000;", 0x7FFFFFFF),
    ],
)
def test_the_instructions_that_are_easily_mistaken(instructions, bits):
    result = run(SWAP.replace("st.global", f"{instructions} st.global"))
    assert set(result.view(np.uint32)) == {bits}
