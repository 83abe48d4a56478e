//! The part of the emit stage that AMD's targets share.

use super::code::{Attributes, Code, V, element, vector};
use super::vendor::{Address, Vendor};
use super::words::Element;
use crate::program::{Hint, Kind, Program};
use wave_core::constraints::Settings;
use wave_core::target::Instruction;
use wave_core::{DType, Literal};

pub(super) struct Amd;

/// A raw buffer of 32-bit data (CDNA3 manual, 9.1.8). Its limit lets any small tensor through, and an offset with the
/// top bit set is out of range, so that a load gives zero and a store is dropped.
const BUFFER_FLAGS: i32 = 7 << 12 | 4 << 15;
const OUT_OF_RANGE: i32 = i32::MIN;

/// `s_waitcnt lgkmcnt(0)`, with the other counters at their greatest.
const NO_LDS_PENDING: i32 = 0xc07f;
/// The same for `vmcnt(0)`.
pub(super) const NO_LOAD_PENDING: i32 = 0x0f70;

/// The classes of `llvm.amdgcn.sched.barrier` for vector, scalar and transcendental arithmetic.
const ARITHMETIC: i32 = 0x2 | 0x4 | 0x400;

/// The most registers that a loop may carry and leave enough of 256 for its own work.
const CARRIED_WITH_TWO_WAVES: usize = 176;

pub(super) fn wait_until(code: &mut Code, counters: i32) {
    code.effect("rocdl.s.waitcnt", &[], &[("bitfield", &format!("{counters} : i32"))]);
}

pub(super) fn buffer_operands<'c>(code: &mut Code<'c>, address: Address<'c>) -> [V<'c>; 4] {
    let descriptor =
        [address.base, code.int_of(DType::I16, 0), code.int_of(DType::I64, i32::MAX.into()), code.int(BUFFER_FLAGS)];
    let (descriptor, nowhere) =
        (code.pure("rocdl.make.buffer.rsrc", &descriptor, "!llvm.ptr<8>", &[]), code.int(OUT_OF_RANGE));
    let offset = code.select(address.mask, address.thread, nowhere);
    [descriptor, code.plus(offset, address.constant), address.step, code.int(0)]
}

impl<'c> Code<'c> {
    /// An `f32` in a register of this class, where LLVM cannot see what it is.
    fn hidden(&mut self, value: f64, class: &str) -> V<'c> {
        let value = self.float(value);
        let attributes = [("asm_string", "\"\""), ("constraints", &format!("\"={class},0\""))];
        self.at_entry(|code| code.pure("llvm.inline_asm", &[value], "f32", &attributes))
    }
}

fn carried_registers(program: &Program) -> usize {
    let mut most = 0;
    program.body.walk(&mut |op| {
        let bytes = op.results.iter().filter(|_| op.kind == Kind::Loop).filter_map(|value| {
            let registers = program.layout(*value)?.registers(&program.extents(program.shape(*value)));
            Some(registers.count() * program.dtype(*value).bytes() as usize)
        });
        most = most.max(bytes.sum::<usize>() / 4);
    });
    most
}

impl Vendor for Amd {
    fn kernel_attributes(&self, program: &Program, settings: &Settings, threads: u32) -> Vec<(&'static str, String)> {
        let default = if carried_registers(program) <= CARRIED_WITH_TWO_WAVES { 2 } else { 1 };
        let per_simd = settings.waves_per_simd.unwrap_or(default).clamp(program.waves.div_ceil(4), 8);
        // With 256 registers or fewer, MFMAs can use the vector registers, and nothing need be copied to or from them.
        let flags = if per_simd > 1 { "[[\"amdgpu-agpr-alloc\", \"0\"]]" } else { "[]" };
        vec![
            ("rocdl.kernel", "unit".into()),
            ("rocdl.flat_work_group_size", format!("\"{threads},{threads}\"")),
            ("rocdl.waves_per_eu", format!("{per_simd} : i32")),
            ("passthrough", flags.into()),
        ]
    }

    fn has_dynamic_shared_memory(&self) -> bool {
        false
    }

    fn atomic_attributes(&self) -> Attributes<'static> {
        // Tensors are ordinary allocations on the device, where the hardware's float atomics work.
        &[("syncscope", "\"agent\""), ("rocdl.no_fine_grained_memory", "unit"), ("rocdl.no_remote_memory", "unit")]
    }

    fn thread<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        code.pure("rocdl.workitem.id.x", &[], "i32", &[])
    }

    fn workgroup<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        code.pure("rocdl.workgroup.id.x", &[], "i32", &[])
    }

    fn workgroup_count<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        // `hidden_block_count_x` is the first hidden argument of a version 5 code object.
        let hidden = code.call("llvm.amdgcn.implicitarg.ptr", &[], "!llvm.ptr<4>");
        code.op("llvm.load", &[hidden], "i32", &[("alignment", "4 : i64")])
    }

    fn uniform<'c>(&self, code: &mut Code<'c>, word: V<'c>) -> V<'c> {
        code.op("rocdl.readfirstlane", &[word], "i32", &[])
    }

    fn exchange<'c>(&self, code: &mut Code<'c>, word: V<'c>, lane: V<'c>, bit: u32) -> V<'c> {
        // DPP's `quad_perm` and `row_ror:8` need no trip to the LDS crossbar.
        let control = match bit {
            1 => 0b10_11_00_01,
            2 => 0b01_00_11_10,
            8 => 0x128,
            32 => {
                let partner = code.with("arith.xori", lane, bit);
                let address = code.times(partner, 4);
                return code.op("rocdl.ds_bpermute", &[address, word], "i32", &[]);
            }
            _ => {
                let pattern = code.int(bit << 10 | 0x1f);
                return code.op("rocdl.ds_swizzle", &[word, pattern], "i32", &[]);
            }
        };
        let operands = [code.int(0), word, code.int(control), code.int(0xf), code.int(0xf), code.truth()];
        code.call("llvm.amdgcn.update.dpp", &operands, "i32")
    }

    fn barrier(&self, code: &mut Code, _: &Program, global: bool) {
        // LLVM 22 sinks a read of LDS past a fence and a barrier into a later block, unless something may write memory
        // there. It also drops a fence's own wait for a read that comes round a loop.
        code.asm("", "", &[], 0, "");
        wait_until(code, NO_LDS_PENDING);
        if !global {
            return code.effect("amdgpu.lds_barrier", &[], &[]);
        }
        let (release, acquire) = ("5 : i64", "4 : i64");
        code.effect("llvm.fence", &[], &[("ordering", release), ("syncscope", "\"workgroup\"")]);
        code.effect("rocdl.s.barrier", &[], &[]);
        code.effect("llvm.fence", &[], &[("ordering", acquire), ("syncscope", "\"workgroup\"")]);
    }

    fn hint(&self, code: &mut Code, hint: Hint) {
        match hint {
            Hint::Fence => code.effect("rocdl.sched.barrier", &[], &[("mask", "0 : i32")]),
            Hint::Order => code.effect("rocdl.sched.barrier", &[], &[("mask", &format!("{ARITHMETIC} : i32"))]),
            Hint::Priority(level) => code.effect("rocdl.s.setprio", &[], &[("priority", &format!("{level} : i16"))]),
        }
    }

    fn opaque<'c>(&self, code: &mut Code<'c>, word: V<'c>) -> V<'c> {
        self.hint(code, Hint::Fence);
        code.asm("", "=v,0", &[word], 1, "i32")[0]
    }

    fn quiet<'c>(&self, code: &mut Code<'c>, x: V<'c>, dtype: DType) -> V<'c> {
        code.call("llvm.canonicalize", &[x], element(dtype))
    }

    fn reciprocal<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.same("rocdl.rcp", &[x])
    }

    fn exp2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.same("rocdl.exp2", &[x])
    }

    fn log2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.call("llvm.amdgcn.log", &[x], "f32")
    }

    fn tanh<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        // There is no instruction, so this is 1 − 2 / (exp(2x) + 1).
        let [one, minus_two, factor] = [1.0, -2.0, 2.0 * std::f64::consts::LOG2_E].map(|c| code.float(c));
        let exponent = code.same("arith.mulf", &[x, factor]);
        let power = self.exp2(code, exponent);
        let sum = code.same("arith.addf", &[power, one]);
        let share = self.reciprocal(code, sum);
        code.same("llvm.intr.fma", &[share, minus_two, one])
    }

    fn round_to_halves<'c>(&self, code: &mut Code<'c>, values: [V<'c>; 2]) -> V<'c> {
        // `v_fma_mixlo_f16` and `v_fma_mixhi_f16` round `x × 1 − 0` straight into each half, which saves the packing.
        // It also keeps LLVM from choosing them for a plain product, to which it adds +0 and so loses the sign of a zero.
        let (one, zero) = (code.hidden(1.0, "s"), code.hidden(-0.0, "v"));
        let halves = values.map(|x| {
            let same = code.same("llvm.intr.fma", &[x, one, zero]);
            code.pure("arith.truncf", &[same], "f16", &[])
        });
        let pair = code.join(&halves, "f16");
        code.bitcast(pair, "i32")
    }

    fn narrow_fp8<'c>(&self, code: &mut Code<'c>, values: [V<'c>; 4], dtype: DType) -> V<'c> {
        // The instruction turns an overflow into NaN, and the median of three would turn a NaN into a bound.
        let largest = Literal::from_f64(dtype, f64::MAX).to_f64();
        let [low, high] = [-largest, largest].map(|bound| code.float(bound));
        let clamped = values.map(|x| {
            let ordered = code.pure("arith.cmpf", &[x, x], "i1", &[("predicate", "7 : i64")]);
            let median = code.call("llvm.amdgcn.fmed3", &[x, low, high], "f32");
            code.select(ordered, median, x)
        });
        let name = if matches!(dtype, DType::F8E4M3Fnuz | DType::F8E4M3) {
            "llvm.amdgcn.cvt.pk.fp8.f32"
        } else {
            "llvm.amdgcn.cvt.pk.bf8.f32"
        };
        clamped.chunks(2).zip(0..).fold(code.int(0), |word, (pair, half)| {
            let half = code.int_of(DType::Bool, half);
            code.call(name, &[pair[0], pair[1], word, half], "i32")
        })
    }

    fn widen_fp8<'c>(&self, code: &mut Code<'c>, word: V<'c>, dtype: DType) -> [V<'c>; 4] {
        let name = if matches!(dtype, DType::F8E4M3Fnuz | DType::F8E4M3) {
            "llvm.amdgcn.cvt.pk.f32.fp8"
        } else {
            "llvm.amdgcn.cvt.pk.f32.bf8"
        };
        let pairs = [0, 1].map(|half| {
            let half = code.int_of(DType::Bool, half);
            let pair = code.call(name, &[word, half], &vector(2, "f32"));
            code.split(pair, 2, "f32")
        });
        [0, 1, 2, 3].map(|byte| pairs[byte / 2][byte % 2])
    }

    fn widen_fp8_to_halves<'c>(&self, code: &mut Code<'c>, word: V<'c>, from: DType, to: DType) -> Option<[V<'c>; 2]> {
        // These came with OCP's formats, in gfx950.
        let name = match (from, to) {
            (DType::F8E4M3, DType::F16) => "llvm.amdgcn.cvt.scalef32.pk.f16.fp8",
            (DType::F8E5M2, DType::F16) => "llvm.amdgcn.cvt.scalef32.pk.f16.bf8",
            (DType::F8E4M3, DType::BF16) => "llvm.amdgcn.cvt.scalef32.pk.bf16.fp8",
            (DType::F8E5M2, DType::BF16) => "llvm.amdgcn.cvt.scalef32.pk.bf16.bf8",
            _ => return None,
        };
        Some([0, 1].map(|half| {
            let operands = [word, code.float(1.0), code.int_of(DType::Bool, half)];
            let pair = code.call(name, &operands, &vector(2, element(to)));
            code.bitcast(pair, "i32")
        }))
    }

    fn multiply<'c>(
        &self,
        code: &mut Code<'c>,
        instruction: &Instruction,
        inputs: [&[Element<'c>]; 2],
        scales: Option<[V<'c>; 2]>,
        acc: &[V<'c>],
    ) -> Vec<V<'c>> {
        let (input, [rows, columns, depth]) = (instruction.input, instruction.shape);
        let [left, right] = inputs.map(|fragment| {
            let packed = code.pack_for_memory(fragment, input);
            let typed = code.bitcast(packed, &vector(fragment.len(), element(input)));
            let name = match input {
                DType::F8E4M3Fnuz => "f8E4M3FNUZ",
                DType::F8E5M2Fnuz => "f8E5M2FNUZ",
                DType::F8E4M3 => "f8E4M3FN",
                DType::F8E5M2 => "f8E5M2",
                _ => return typed,
            };
            code.pure("arith.bitcast", &[typed], &vector(fragment.len(), name), &[])
        });
        let [m, n, k] = [columns, rows, depth].map(|size| format!("{size} : i32"));
        let mut attributes = vec![("m", m.as_str()), ("n", &n), ("k", &k)];
        attributes.extend(instruction.lossy.then_some(("reducePrecision", "unit")));
        let (ty, joined) = (element(instruction.acc), code.join(acc, element(instruction.acc)));
        let mut operands = vec![right, left, joined];
        if let Some([left, right]) = scales {
            operands.extend([right, left].map(|byte| code.pure("arith.bitcast", &[byte], "f8E8M0FNU", &[])));
            attributes.extend([("scalesIdxA", "0 : i32"), ("scalesIdxB", "0 : i32")]);
        }
        let name = if scales.is_some() { "amdgpu.scaled_mfma" } else { "amdgpu.mfma" };
        let result = code.op(name, &operands, &vector(acc.len(), ty), &attributes);
        code.split(result, acc.len(), ty)
    }

    fn masked_load<'c>(&self, code: &mut Code<'c>, address: Address<'c>, ty: &str) -> Option<V<'c>> {
        let operands = buffer_operands(code, address);
        Some(code.op("rocdl.raw.ptr.buffer.load", &operands, ty, &[]))
    }

    fn masked_store<'c>(&self, code: &mut Code<'c>, address: Address<'c>, value: V<'c>) -> bool {
        // A wide store reads its data late. The manual and LLVM 22 exempt one with a scalar offset from the wait for
        // that, but AMD has since found that it is needed there too (llvm-project pull request 197267).
        let address = Address { thread: code.add(address.thread, address.step), step: code.int(0), ..address };
        let operands = buffer_operands(code, address);
        code.effect("rocdl.raw.ptr.buffer.store", &[&[value], &operands[..]].concat(), &[]);
        true
    }
}
