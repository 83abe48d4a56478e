//! A batch of sequences, and the loop that adds one token after another to each.

use super::{Activations, Cache, Config, Llama, Places};
use wave::prelude::*;
use wave::{Error, Graph, Result};

/// The tokens of a page.
const PAGE: usize = 64;

/// Sequences whose prompts have been read.
pub struct Batch {
    /// What [`step`](Self::step) adds to each.
    pub tokens: Tensor<i32>,
    /// Those of each sequence's next token.
    pub logits: Tensor<f32>,
    /// It keeps the cache and the activations.
    graph: Graph,
    room: usize,
}

/// How tokens are chosen.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The most tokens to add to each prompt.
    pub tokens: usize,
    /// 0 takes the likeliest token each time.
    pub temperature: f32,
    /// Only so many of the likeliest tokens count, or all if it is 0.
    pub top_k: i32,
    /// Of those, only the fewest that have this share count.
    pub top_p: f32,
    /// Decides the draws at any other temperature.
    pub seed: u64,
    /// Whether each step's logits are copied to the host.
    pub keeps_logits: bool,
}

/// One new token.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The number of its prompt.
    pub sequence: usize,
    /// The token.
    pub token: u32,
    /// What it was chosen by, if those are kept.
    pub logits: Option<&'a [f32]>,
    /// Whether its sequence ends with it.
    pub is_last: bool,
}

impl Batch {
    /// Queues the work that adds `tokens` to the sequences, and makes their next `logits`.
    pub fn step(&mut self) -> Result<()> {
        self.room = self.room.checked_sub(1).ok_or_else(|| Error::new("the cache has no room for another token"))?;
        self.graph.launch(self.tokens.device())
    }
}

impl<T: Float<Accumulator = f32>, W: Number> Llama<T, W> {
    /// Reads the prompts, with room for `more` tokens after each.
    pub fn start(&self, prompts: &[Vec<u32>], more: usize) -> Result<Batch> {
        self.check(prompts, more)?;
        let (Self { config, device, kernels, .. }, count) = (self, prompts.len());
        let lengths = || prompts.iter().map(Vec::len);
        let (offsets, first_pages) = (sums(lengths()), sums(lengths().map(|length| (length + more).div_ceil(PAGE))));
        let cache = self.cache(&first_pages)?;
        let first_slots = || first_pages.iter().map(|page| page * PAGE);

        let places = Places {
            positions: indices(device, lengths().flat_map(|length| 0..length))?,
            slots: indices(device, first_slots().zip(lengths()).flat_map(|(first, length)| first..first + length))?,
            lengths: indices(device, lengths())?,
            offsets: Some(indices(device, offsets.iter().copied())?),
        };
        let (mut all, mut last) =
            (Activations::new(device, config, offsets[count])?, Activations::new(device, config, count)?);
        let mut logits = Tensor::zeros(device, &[count, config.vocabulary])?;
        self.layers(&indices(device, prompts.iter().flatten().map(|&id| id as usize))?, &places, &cache, &mut all)?;
        let last_rows = indices(device, offsets[1..].iter().map(|end| end - 1))?;
        kernels.pick_rows.launch(device, (&all.hidden, &last_rows, &mut last.hidden))?;
        self.head(&mut last, &mut logits)?;

        // The places of the next tokens are rows of one tensor, which each step counts up.
        let slots = first_slots().zip(lengths()).map(|(first, length)| first + length);
        let counters = lengths().chain(slots).chain(lengths().map(|length| length + 1));
        let (mut counters, tokens) =
            (indices(device, counters)?.reshape(&[3, count])?, Tensor::zeros(device, &[count])?);
        let row = |row| counters.select(0, row);
        let places = Places { positions: row(0)?, slots: row(1)?, lengths: row(2)?, offsets: None };
        let graph = device.capture(|| {
            self.layers(&tokens, &places, &cache, &mut last)?;
            kernels.count_up.launch(device, (&mut counters,))?;
            self.head(&mut last, &mut logits)
        })?;
        Ok(Batch { tokens, logits, graph, room: more })
    }

    fn check(&self, prompts: &[Vec<u32>], more: usize) -> Result<()> {
        let Config { vocabulary, context, .. } = self.config;
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let fault = match prompts.iter().flatten().find(|id| **id as usize >= vocabulary) {
            Some(id) => format!("there is no token {id}: the model has {vocabulary}"),
            None if prompts.iter().any(Vec::is_empty) => "a prompt has no tokens".into(),
            None if longest.saturating_add(more) > context => {
                format!("a prompt of {longest} tokens and {more} more pass the model's {context}")
            }
            None => return Ok(()),
        };
        Err(Error::new(fault))
    }

    /// An empty cache, in which each sequence has the pages from its own first to the next one's.
    fn cache(&self, first_pages: &[usize]) -> Result<Cache<T>> {
        let (Self { config, device, .. }, count) = (self, first_pages.len() - 1);
        let zeros = || Tensor::zeros(device, &[first_pages[count], PAGE, config.key_heads, config.head]);
        let width = first_pages.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        // What lies past a sequence's own pages is never read.
        let table = indices(device, first_pages[..count].iter().flat_map(|&first| first..first + width))?;
        let layers = (0..config.layers).map(|_| Ok([zeros()?, zeros()?])).collect::<Result<_>>()?;
        Ok(Cache { layers, table: table.reshape(&[count, width])? })
    }

    /// Continues the prompts as one batch, and gives `each` their tokens as they come. A sequence that has ended stays in
    /// the batch until all have.
    pub fn generate(
        &self,
        prompts: &[Vec<u32>],
        sampling: Sampling,
        mut each: impl FnMut(Step) -> Result<()>,
    ) -> Result<()> {
        let (Self { config, device, kernels, .. }, Sampling { temperature, top_k, top_p, .. }) = (self, sampling);
        let (mut batch, mut seeds) = (self.start(prompts, sampling.tokens)?, fastrand::Rng::with_seed(sampling.seed));
        let mut running: Vec<_> = (0..prompts.len()).collect();
        for left in (0..sampling.tokens).rev() {
            kernels
                .sample
                .launch(device, (&batch.logits, temperature, top_k, top_p, seeds.u64(..), &mut batch.tokens))?;
            kernels.mark_overflow.launch(device, (&batch.logits.select(1, 0)?, &mut batch.tokens))?;
            let tokens = batch.tokens.start_download(device)?;
            let logits = sampling.keeps_logits.then(|| batch.logits.start_download(device)).transpose()?;
            // The GPU works on the next step while the host deals with this one.
            if left > 0 {
                batch.step()?;
            }
            let (tokens, logits) = (tokens.wait()?, logits.map(|logits| logits.wait()).transpose()?);
            for sequence in std::mem::take(&mut running) {
                let overflow = |_| Error::new("the logits are not finite").help("f16 may overflow where bf16 does not");
                let token = tokens[sequence].try_into().map_err(overflow)?;
                let logits = logits.as_ref().and_then(|all| all.chunks(config.vocabulary).nth(sequence));
                let is_last = left == 0 || config.stops.contains(&token);
                each(Step { sequence, token, logits, is_last })?;
                running.extend((!is_last).then_some(sequence));
            }
            if running.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

/// 0, and the sum up to each of `terms`.
fn sums(terms: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut sums = vec![0];
    terms.for_each(|term| sums.push(sums[sums.len() - 1] + term));
    sums
}

fn indices(device: &Device, values: impl Iterator<Item = usize>) -> Result<Tensor<i32>> {
    let values: Result<Vec<_>, _> = values.map(i32::try_from).collect();
    let values = values.map_err(|_| Error::new("a batch has fewer than 2³¹ tokens"))?;
    Tensor::from_slice(device, &[values.len()], &values)
}
