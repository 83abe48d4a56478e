//! A kernel's names, which people may write in any letter case.

use wave::{AnyKernel, Constraints, Result};

/// What the constraints of one kernel can name.
pub(crate) struct Names {
    dims: Vec<String>,
    /// With its named tiles.
    arguments: Vec<String>,
    is_of_library: bool,
}

impl Names {
    pub fn of(kernel: &AnyKernel, is_of_library: bool) -> Result<Self> {
        let kernel = kernel.traced()?;
        let (arguments, tiles) = (kernel.signature.params.iter(), kernel.names.iter());
        let arguments = arguments.map(|it| it.name.clone()).chain(tiles.map(|it| it.name.clone())).collect();
        Ok(Self { dims: kernel.signature.dims.clone(), arguments, is_of_library })
    }

    /// The constraint that this text stands for.
    pub fn constraint(&self, name: &str, value: &str) -> Result<Constraints> {
        // The library's further dims and arguments depend on its settings. They are in upper and in lower case.
        let respell = |word: &str, known: &[String], as_in_library: fn(&str) -> String| match spelled(word, known) {
            Some(name) => name.to_owned(),
            None if self.is_of_library => as_in_library(word),
            None => word.to_owned(),
        };
        let dim = |word: &str| respell(word, &self.dims, str::to_uppercase);
        let argument = |word: &str| respell(word, &self.arguments, str::to_lowercase);
        let words = || value.split([',', ' ', '+']);
        let (name, value) = match (name.split_once('.'), &*name.to_lowercase()) {
            (Some((kind, name)), _) => (format!("{}.{}", kind.to_lowercase(), dim(name)), value.to_owned()),
            (_, "dynamic") => ("dynamic".into(), words().map(dim).collect::<Vec<_>>().join(",")),
            (_, list @ ("shared" | "registers")) => (list.into(), words().map(argument).collect::<Vec<_>>().join(",")),
            (_, switch) => (switch.into(), value.to_lowercase()),
        };
        let mut constraints = Constraints::new();
        constraints.set(&name, &value).map(|()| constraints)
    }
}

/// The one of `known` that `word` names: as it is spelled, or else in another letter case.
pub(crate) fn spelled<'a>(word: &str, known: &'a [String]) -> Option<&'a str> {
    let exact = known.iter().find(|name| *name == word.trim());
    exact.or_else(|| known.iter().find(|name| name.eq_ignore_ascii_case(word.trim()))).map(String::as_str)
}
