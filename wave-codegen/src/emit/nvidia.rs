//! The part of the emit stage that NVIDIA's targets share.

use super::code::{Attributes, Code, V, element, record};
use super::vendor::Vendor;
use super::words::Element;
use crate::program::{Kind, Program};
use wave_core::DType;
use wave_core::constraints::Settings;
use wave_core::target::Instruction;

pub(super) struct Nvidia;

/// The named barrier of the computing waves. Barrier 0 takes in the producer too.
pub(super) const COMPUTING_BARRIER: u32 = 1;

/// PTX's name for an input type of a matrix instruction.
pub(super) fn ptx_type(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::F32 => "tf32",
        DType::F8E4M3 => "e4m3",
        DType::F8E5M2 => "e5m2",
        _ => element(dtype),
    }
}

fn shuffle<'c>(code: &mut Code<'c>, kind: &str, word: V<'c>, operand: u32) -> V<'c> {
    let operands = [code.int(-1), word, code.int(operand), code.int(31)];
    code.op("nvvm.shfl.sync", &operands, "i32", &[("kind", &format!("#nvvm<shfl_kind {kind}>"))])
}

impl Vendor for Nvidia {
    fn kernel_attributes(&self, program: &Program, settings: &Settings, threads: u32) -> Vec<(&'static str, String)> {
        // Stating the resident workgroups also caps the registers, which `setmaxnreg` needs.
        let resident = settings
            .waves_per_simd
            .filter(|_| program.producer_registers().is_none())
            .map_or(1, |waves| (waves.min(16) * 4 * 32 / threads).clamp(1, 32));
        let mut attributes =
            vec![("nvvm.kernel", "unit".into()), ("nvvm.maxntid", format!("array<i32: {threads}, 1, 1>"))];
        let needs_many = program.is_repack || program.body.any(|op| matches!(op.kind, Kind::Product(_)));
        let capped = settings.waves_per_simd.is_some() || needs_many;
        attributes.extend(capped.then(|| ("nvvm.minctasm", format!("{resident} : i32"))));
        attributes.extend(
            (program.grid.cluster > 1)
                .then(|| ("nvvm.cluster_dim", format!("array<i32: {}, 1, 1>", program.grid.cluster))),
        );
        attributes
    }

    fn has_dynamic_shared_memory(&self) -> bool {
        true
    }

    fn atomic_attributes(&self) -> Attributes<'static> {
        &[("syncscope", "\"device\"")]
    }

    fn thread<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        code.pure("nvvm.read.ptx.sreg.tid.x", &[], "i32", &[])
    }

    fn workgroup<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        code.pure("nvvm.read.ptx.sreg.ctaid.x", &[], "i32", &[])
    }

    fn workgroup_count<'c>(&self, code: &mut Code<'c>) -> V<'c> {
        code.pure("nvvm.read.ptx.sreg.nctaid.x", &[], "i32", &[])
    }

    fn uniform<'c>(&self, code: &mut Code<'c>, word: V<'c>) -> V<'c> {
        shuffle(code, "idx", word, 0)
    }

    fn exchange<'c>(&self, code: &mut Code<'c>, word: V<'c>, _: V<'c>, bit: u32) -> V<'c> {
        shuffle(code, "bfly", word, bit)
    }

    fn barrier(&self, code: &mut Code, program: &Program, _: bool) {
        if program.body.any(|op| matches!(&op.kind, Kind::Product(plan) if plan.is_asynchronous())) {
            code.asm("fence.proxy.async.shared::cta;", "", &[], 0, "");
        }
        let operands = [code.int(COMPUTING_BARRIER), code.int(program.computing_threads())];
        code.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.count", &operands, "");
    }

    fn branches_to_divide(&self) -> bool {
        true
    }

    fn reciprocal<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.same("nvvm.rcp.approx.ftz.f", &[x])
    }

    fn exp2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.call("llvm.nvvm.ex2.approx.ftz", &[x], "f32")
    }

    fn log2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        code.call("llvm.nvvm.lg2.approx.ftz.f", &[x], "f32")
    }

    fn tanh<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c> {
        let bits = code.pure_asm("tanh.approx.f32 $0, $1;", "=r,f", &[x]);
        code.bitcast(bits, "f32")
    }

    fn narrow_fp8<'c>(&self, code: &mut Code<'c>, values: [V<'c>; 4], dtype: DType) -> V<'c> {
        let name = format!("llvm.nvvm.ff.to.{}x2.rn", ptx_type(dtype));
        let halves = [0, 2].map(|low| code.call(&name, &[values[low + 1], values[low]], "i16"));
        let joined = code.join(&halves, "i16");
        code.bitcast(joined, "i32")
    }

    fn widen_fp8<'c>(&self, code: &mut Code<'c>, word: V<'c>, dtype: DType) -> [V<'c>; 4] {
        let (name, halves) =
            (format!("llvm.nvvm.{}x2.to.f16x2.rn", ptx_type(dtype)), code.bitcast(word, "vector<2xi16>"));
        let pairs = [0, 1].map(|half| {
            let half = code.extract(halves, half, "i16");
            code.call(&name, &[half], "vector<2xf16>")
        });
        [0, 1, 2, 3].map(|i| {
            let narrow = code.extract(pairs[i / 2], i % 2, "f16");
            code.pure("arith.extf", &[narrow], "f32", &[])
        })
    }

    fn multiply<'c>(
        &self,
        code: &mut Code<'c>,
        instruction: &Instruction,
        inputs: [&[Element<'c>]; 2],
        _: Option<[V<'c>; 2]>,
        acc: &[V<'c>],
    ) -> Vec<V<'c>> {
        let (input, [m, n, k]) = (instruction.input, instruction.shape);
        let [left, right] = inputs.map(|fragment| match input {
            DType::F64 => code.scalars(fragment, input),
            DType::F16 => {
                code.words(fragment, input).into_iter().map(|word| code.bitcast(word, "vector<2xf16>")).collect()
            }
            _ => code.words(fragment, input),
        });
        let (shape, ty) =
            (format!("#nvvm.shape<m = {m}, n = {n}, k = {k}>"), format!("#nvvm.mma_type<{}>", ptx_type(input)));
        let sizes = format!("array<i32: {}, {}, {}>", left.len(), right.len(), acc.len());
        let mut attributes = vec![
            ("shape", shape.as_str()),
            ("layoutA", "#nvvm.mma_layout<row>"),
            ("layoutB", "#nvvm.mma_layout<col>"),
            ("multiplicandAPtxType", &ty),
            ("multiplicandBPtxType", &ty),
            ("operandSegmentSizes", &sizes),
        ];
        attributes.extend(input.is_int().then_some(("intOverflowBehavior", "#nvvm.mma_int_overflow<wrapped>")));
        let field = element(instruction.acc);
        let result = code.op("nvvm.mma.sync", &[&left, &right, acc].concat(), &record(acc.len(), field), &attributes);
        code.fields(result, acc.len(), field)
    }
}
