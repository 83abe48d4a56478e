//! The library's kernels by name, with their settings as text, for the command and the Python package. It may
//! change in any release.

// First, for its macros.
#[macro_use]
mod make;

mod entries;

pub use entries::ALL;

use crate::attention::{Options, check_offsets, check_visible_pages};
use crate::moe::check_experts;
use std::str::FromStr;
use wave::{AnyKernel, AnyTensor, Constraints, DType, Error, Result};

/// The defaults of the settings with these names.
const EPSILON: f64 = 1e-5;
const BASE: f64 = 1e4;
const DROPOUT: f64 = 0.1;

/// One kernel of the library.
#[derive(Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Its name.
    pub name: &'static str,
    /// What it computes, in a line.
    pub summary: &'static str,
    /// What [`build`](Self::build) takes. The first is `dtype`, the element type of the first input.
    pub settings: &'static [Setting],
    /// The inputs that may be left out. Each has a setting of its name, whose value is its element type, and an axis
    /// of length 1 in it is meant to be broadcast.
    pub optional: &'static [&'static str],
    /// Where its backward kernel comes from.
    pub gradient: Gradient,
    /// Whether it may leave rows of an output as they were.
    pub skips_rows: bool,
    make: Make,
}

type Make = fn(&Given) -> Result<AnyKernel>;

/// Where a kernel's backward kernel comes from.
#[derive(Clone, Copy, Debug)]
pub enum Gradient {
    /// It is for inference alone.
    None,
    /// The compiler derives it.
    Derived,
    /// See [`Entry::backward_by_hand`].
    ByHand(Make),
}

/// The kind of value that a setting takes.
#[derive(Clone, Copy, Debug)]
pub enum Takes {
    /// The element type of an input.
    InputType,
    /// That of the input of its name, which is absent without it. This is one that it can have.
    OptionalInput(DType),
    /// That of the first output.
    OutputType,
    /// A number, whose default is none or depends on the sizes.
    Real,
    /// A number with this default.
    RealOr(f64),
    /// A whole number.
    Whole,
    /// One of a few words.
    Word,
    /// A matrix instruction.
    Instruction,
}

/// One setting of a kernel.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    /// What holds if it is not given, in words.
    pub default: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    /// The kind of its value.
    pub takes: Takes,
}

/// A kernel with its settings applied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// The kernel.
    pub kernel: AnyKernel,
    scale: Option<f64>,
    epsilon: f64,
    base: f64,
    dropout: f64,
    /// The scalars of `sample`, and the scales of a cache.
    others: [(&'static str, f64); 6],
    /// The options that say which pages a query sees.
    window: Options,
}

/// The kernel called `name`, in any letter case.
pub fn find(name: &str) -> Result<&'static Entry> {
    ALL.iter().find(|entry| entry.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let names: Vec<_> = ALL.iter().map(|entry| entry.name).collect();
        Error::new(format!("`{name}` is not a kernel of the library")).help(format!("it has {}", names.join(", ")))
    })
}

impl Entry {
    /// The setting called `name`, in any letter case.
    pub fn setting(&self, name: &str) -> Option<&'static Setting> {
        self.settings.iter().find(|setting| setting.name.eq_ignore_ascii_case(name.trim()))
    }

    /// The kernel with its default settings.
    pub fn with_defaults(&self) -> Result<AnyKernel> {
        (self.make)(&Given(Vec::new()))
    }

    /// The kernel with its default settings, and with each optional input.
    pub fn with_every_input(&self) -> Result<AnyKernel> {
        let present = |it: &Setting| {
            if let Takes::OptionalInput(dtype) = it.takes { Some((it.name, dtype.name())) } else { None }
        };
        Ok(self.build(&Vec::from_iter(self.settings.iter().filter_map(present)))?.kernel)
    }

    /// Each setting that is an element type, with the first tensor that has that type.
    pub fn type_settings(&self) -> Result<Vec<(&'static str, String)>> {
        let usual = self.with_defaults()?.parameters()?;
        let tensor = |setting: &Setting| match setting.takes {
            Takes::OptionalInput(_) => Some(setting.name.to_owned()),
            Takes::OutputType => usual.iter().find(|it| it.output).map(|it| it.name.clone()),
            Takes::InputType => {
                let ending = setting.name.trim_end_matches("dtype").trim_end_matches('_');
                usual.iter().find(|it| it.name.ends_with(ending)).map(|it| it.name.clone())
            }
            _ => None,
        };
        Ok(self.settings.iter().filter_map(|setting| Some((setting.name, tensor(setting)?))).collect())
    }

    /// The backward kernel under these settings, if it is written by hand.
    pub fn backward_by_hand(&self, settings: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Option<AnyKernel>> {
        let Gradient::ByHand(make) = self.gradient else { return Ok(None) };
        make(&self.given(settings)?).map(Some)
    }

    fn given(&self, settings: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Given> {
        let mut given = Given(Vec::new());
        for (name, value) in settings {
            let setting = self.setting(name.as_ref()).ok_or_else(|| {
                let names: Vec<_> = self.settings.iter().map(|setting| setting.name).collect();
                Error::new(format!("`{}` is not a setting of `{}`", name.as_ref(), self.name))
                    .help(format!("its settings are {}", names.join(", ")))
            })?;
            given.0.push((setting.name, value.as_ref().trim().to_ascii_lowercase()));
        }
        Ok(given)
    }

    /// The kernel with these names and values of its [`settings`](Self::settings). The last value of a name counts.
    pub fn build(&self, settings: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Built> {
        let given = self.given(settings)?;
        let mut kernel = (self.make)(&given)?;
        if let Some(instruction) = given.text("mma") {
            kernel = kernel.with(Constraints::new().mma(instruction.parse()?));
        }
        let scale = given.finite("scale")?;
        let epsilon = given.not_negative("epsilon")?.unwrap_or(EPSILON);
        let base = given.number("base", "a number above 0", |base: &f64| (*base as f32).is_normal() && *base > 0.0)?;
        let window = make::decoding_options(&given)?;
        let top_k = given.number("top_k", "a whole number that is not negative", |count: &i32| *count >= 0)?;
        let top_p = given.number("top_p", "a number above 0 and at most 1", |p: &f64| *p as f32 > 0.0 && *p <= 1.0)?;
        // A scalar passes through an `f64`.
        let seed = given.number("seed", "a whole number from 0 to 2^53", |seed: &u64| *seed <= 1 << 53)?;
        let others = [
            ("k_scale", given.finite("k_scale")?.unwrap_or(1.0)),
            ("v_scale", given.finite("v_scale")?.unwrap_or(1.0)),
            ("temperature", given.not_negative("temperature")?.unwrap_or(1.0)),
            ("top_k", top_k.unwrap_or(0).into()),
            ("top_p", top_p.unwrap_or(1.0)),
            ("seed", seed.unwrap_or(0) as f64),
        ];
        let dropout = given.number("dropout", "a number from 0 to 1", |share: &f64| (0.0..=1.0).contains(share))?;
        Ok(Built {
            kernel,
            scale,
            epsilon,
            base: base.unwrap_or(BASE),
            dropout: dropout.unwrap_or(DROPOUT),
            others,
            window,
        })
    }
}

impl Built {
    /// The value of the scalar argument `name`. A default may need the lengths of dims, which `len` gives by name.
    pub fn scalar(&self, name: &str, len: impl Fn(&str) -> Option<usize>) -> Option<f64> {
        match name {
            "scale" => self.scale.or_else(|| Some((len("D")?.max(1) as f64).sqrt().recip())),
            "epsilon" => Some(self.epsilon),
            "base" => Some(self.base),
            "dropout" => Some(self.dropout),
            _ => self.others.iter().find(|scalar| scalar.0 == name).map(|scalar| scalar.1),
        }
    }

    /// Refuses offsets, lengths, experts and page numbers that point outside the tensors, which `input` gives by name. It
    /// copies those to the host, and so waits for a GPU. A wrong shape or type is left for the launch to report.
    pub fn check<'a>(&self, input: impl Fn(&str) -> Option<&'a AnyTensor>) -> Result<()> {
        let ranked = |name, rank| input(name).filter(|tensor| tensor.shape().len() == rank);
        let indices = |name, rank| ranked(name, rank).filter(|tensor| tensor.dtype() == DType::I32);
        let values = |tensor: &AnyTensor| tensor.slice(0, 0..tensor.shape()[0])?.typed::<i32>()?.to_vec();
        for (name, packed) in [("cu_seqlens_q", "q"), ("cu_seqlens_k", "k")] {
            if let (Some(offsets), Some(packed)) = (indices(name, 1), ranked(packed, 3)) {
                check_offsets(name, &values(offsets)?, packed.shape()[0])?;
            }
        }
        if let (Some(experts), Some(weights)) = (indices("experts", 2), ranked("down", 3)) {
            check_experts(&values(experts)?, experts.shape()[1], weights.shape()[0])?;
        }
        match (indices("block_table", 2), indices("seq_lens", 1), ranked("k_cache", 4).or(ranked("cache", 3))) {
            (Some(table), Some(lengths), Some(cache)) if table.shape()[0] == lengths.shape()[0] => {
                let (pages, page_size) = (cache.shape()[0], cache.shape()[1]);
                check_visible_pages(self.window, &values(table)?, &values(lengths)?, pages, page_size)
            }
            _ => Ok(()),
        }
    }
}

/// The settings of one build, in lower case.
pub struct Given(Vec<(&'static str, String)>);

impl Given {
    fn text(&self, name: &str) -> Option<&str> {
        let value = self.0.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.as_str());
        value.filter(|value| !["", "none"].contains(value))
    }

    fn number<T: FromStr>(&self, name: &str, wanted: &str, valid: impl Fn(&T) -> bool) -> Result<Option<T>> {
        let wrong = |text| Error::new(format!("`{name}` takes {wanted}, not `{text}`"));
        self.text(name).map(|text| text.parse().ok().filter(valid).ok_or_else(|| wrong(text))).transpose()
    }

    fn finite(&self, name: &str) -> Result<Option<f64>> {
        self.number(name, "a finite number", |x: &f64| (*x as f32).is_finite())
    }

    fn not_negative(&self, name: &str) -> Result<Option<f64>> {
        self.number(name, "a number that is not negative", |x: &f64| (*x as f32).is_finite() && *x >= 0.0)
    }

    fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        self.text(name).map_or(Ok(default), str::parse)
    }
}
