//! Which keys a query sees, and its score for each.

use super::{dot, number};
use std::ops::Range;

/// The options of the attention kernels.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scoring {
    pub scale: Option<f64>,
    pub softcap: Option<f64>,
    pub causal: Option<Causal>,
    pub window: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Causal {
    TopLeft,
    BottomRight,
}

impl Scoring {
    /// The library has refused any setting that is not well formed.
    pub fn read(settings: &[(String, String)]) -> Self {
        let text =
            |name: &str| settings.iter().rfind(|setting| setting.0 == name).map(|setting| setting.1.to_lowercase());
        let causal = match text("causal").as_deref() {
            Some("top_left") => Some(Causal::TopLeft),
            Some("bottom_right") => Some(Causal::BottomRight),
            _ => None,
        };
        let number = |name| number(settings, name);
        Self {
            scale: number("scale"),
            softcap: number("softcap").filter(|cap| *cap != 0.0),
            causal,
            window: number("window").map(|n| n as usize),
        }
    }

    /// The keys that a query sees.
    pub fn visible(&self, query: usize, queries: usize, keys: usize) -> Range<usize> {
        let end = match self.causal {
            None => return 0..keys,
            Some(Causal::TopLeft) => query + 1,
            Some(Causal::BottomRight) => (query + 1 + keys).saturating_sub(queries),
        };
        self.window.map_or(0, |window| end.saturating_sub(window))..end.min(keys)
    }

    pub fn pairs(&self, queries: usize, keys: usize) -> usize {
        (0..queries).map(|query| self.visible(query, queries, keys).len()).sum()
    }

    pub fn score(&self, q: &[f64], k: &[f64]) -> f64 {
        let score = dot(q, k) * self.scale.unwrap_or((q.len() as f64).sqrt().recip());
        self.softcap.map_or(score, |cap| cap * (score / cap).tanh())
    }
}
