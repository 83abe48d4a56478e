//! What differs between vendors in the code of one thread. Operations that only one target has, such as those of
//! TMA, are in files of their own.

use super::code::{Attributes, Code, V};
use super::words::Element;
use crate::program::{Hint, Program};
use wave_core::DType;
use wave_core::constraints::Settings;
use wave_core::target::Instruction;

/// Where one thread's access goes: `base + thread + constant + step` bytes.
#[derive(Clone, Copy)]
pub(super) struct Address<'c> {
    /// A pointer that the whole workgroup shares.
    pub base: V<'c>,
    /// An `i32` if the tensor is small, and then never negative where `mask` holds; else an `i64`.
    pub thread: V<'c>,
    pub constant: u32,
    /// Of the same type, and shared by the workgroup.
    pub step: V<'c>,
    pub mask: V<'c>,
}

pub(super) trait Vendor {
    /// The attributes of the entry point.
    fn kernel_attributes(&self, program: &Program, settings: &Settings, threads: u32) -> Vec<(&'static str, String)>;
    /// Whether the launcher gives the size of shared memory.
    fn has_dynamic_shared_memory(&self) -> bool;
    /// What makes an atomic update span the device, and no more.
    fn atomic_attributes(&self) -> Attributes<'static>;

    fn thread<'c>(&self, code: &mut Code<'c>) -> V<'c>;
    fn workgroup<'c>(&self, code: &mut Code<'c>) -> V<'c>;
    fn workgroup_count<'c>(&self, code: &mut Code<'c>) -> V<'c>;
    /// A word that is the same in all lanes, in a form that tells the compiler so.
    fn uniform<'c>(&self, code: &mut Code<'c>, word: V<'c>) -> V<'c>;
    /// The word of the lane whose number differs from `lane` in the bit with the value `bit`.
    fn exchange<'c>(&self, code: &mut Code<'c>, word: V<'c>, lane: V<'c>, bit: u32) -> V<'c>;
    fn barrier(&self, code: &mut Code, program: &Program, global: bool);
    fn hint(&self, _code: &mut Code, _hint: Hint) {}

    /// `word`, such that nothing computed from it is shared with, or moved above, what came before.
    fn opaque<'c>(&self, _code: &mut Code<'c>, word: V<'c>) -> V<'c> {
        word
    }

    /// `x` with a signalling NaN made quiet, if the hardware's minimum and maximum tell the two apart.
    fn quiet<'c>(&self, _code: &mut Code<'c>, x: V<'c>, _dtype: DType) -> V<'c> {
        x
    }

    /// Whether each exact division of `f32` has a branch of its own.
    fn branches_to_divide(&self) -> bool {
        false
    }

    fn reciprocal<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c>;
    fn exp2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c>;
    fn log2<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c>;
    /// To within 2⁻¹⁰.
    fn tanh<'c>(&self, code: &mut Code<'c>, x: V<'c>) -> V<'c>;
    /// Two `f32` as a word of `f16`, on a target with no instruction for that.
    fn round_to_halves<'c>(&self, code: &mut Code<'c>, values: [V<'c>; 2]) -> V<'c> {
        code.truncate_pair(values, DType::F16)
    }
    /// Four `f32` as a word of the target's own fp8, saturated.
    fn narrow_fp8<'c>(&self, code: &mut Code<'c>, values: [V<'c>; 4], dtype: DType) -> V<'c>;
    /// The inverse of [`Vendor::narrow_fp8`].
    fn widen_fp8<'c>(&self, code: &mut Code<'c>, word: V<'c>, dtype: DType) -> [V<'c>; 4];
    /// A word of the target's own fp8 as two words of a 16-bit float, if that needs no way through `f32`.
    fn widen_fp8_to_halves<'c>(
        &self,
        _code: &mut Code<'c>,
        _word: V<'c>,
        _from: DType,
        _to: DType,
    ) -> Option<[V<'c>; 2]> {
        None
    }
    /// One matrix instruction, on its fragments in the order of their registers. Only one that takes `scales` gets any.
    fn multiply<'c>(
        &self,
        code: &mut Code<'c>,
        instruction: &Instruction,
        inputs: [&[Element<'c>]; 2],
        scales: Option<[V<'c>; 2]>,
        acc: &[V<'c>],
    ) -> Vec<V<'c>>;

    /// Loads from a small tensor with no branch, if the hardware can mask it.
    fn masked_load<'c>(&self, _code: &mut Code<'c>, _address: Address<'c>, _ty: &str) -> Option<V<'c>> {
        None
    }

    /// Stores likewise, and says whether it could.
    fn masked_store<'c>(&self, _code: &mut Code<'c>, _address: Address<'c>, _value: V<'c>) -> bool {
        false
    }
}
