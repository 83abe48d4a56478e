//! From a prompt to tokens, and from tokens to standard output.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, context};
use serde_json::Value;
use std::io::Write;
use std::path::Path;
use tokenizers::{DecodeStream, Tokenizer};
use tokenizers::{DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};
use wave::{Error, Result};

/// A model's tokenizer and chat template.
pub struct Text {
    tokenizer: Tokenizer,
    /// `tokenizer_config.json`.
    settings: Value,
    template: Option<String>,
}

impl Text {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = Tokenizer::from_file(&path);
        let tokenizer = tokenizer.map_err(|why| Error::new(format!("cannot read {}: {why}", path.display())))?;
        let read = |name: &str| std::fs::read_to_string(folder.join(name)).ok();
        let settings: Value = serde_json::from_str(read("tokenizer_config.json").as_deref().unwrap_or("{}"))
            .map_err(|why| Error::new(format!("tokenizer_config.json in {} is not JSON: {why}", folder.display())))?;
        let template = read("chat_template.jinja").or(settings["chat_template"].as_str().map(String::from));
        Ok(Self { tokenizer, settings, template })
    }

    /// The tokens of `prompt` as a user's turn of a chat, unless it is `raw` or the model has no template.
    pub fn encode(&self, prompt: &str, raw: bool) -> Result<Vec<u32>> {
        let chat = self.template.as_ref().filter(|_| !raw).map(|template| self.render(template, prompt)).transpose();
        let chat = chat.map_err(|why| Error::new(format!("the chat template failed: {why}")).help("--raw skips it"))?;
        // A template writes the special tokens itself.
        let encoded = self.tokenizer.encode(chat.as_deref().unwrap_or(prompt), chat.is_none());
        let encoded = encoded.map_err(|why| Error::new(format!("cannot make tokens of the prompt: {why}")))?;
        Ok(encoded.get_ids().to_vec())
    }

    fn render(&self, template: &str, prompt: &str) -> Result<String, minijinja::Error> {
        let special = |name: &str| self.settings[name].as_str().or(self.settings[name]["content"].as_str());
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        // What Transformers gives a template.
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| Err::<(), _>(template_error(message)));
        jinja.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(template_error)
        });
        let variables = context! {
            messages => vec![context! { role => "user", content => prompt }],
            add_generation_prompt => true,
            bos_token => special("bos_token").unwrap_or_default(),
            eos_token => special("eos_token").unwrap_or_default(),
        };
        jinja.render_str(template, variables)
    }
}

fn template_error(why: impl ToString) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, why.to_string())
}

/// Prints the first unfinished answer as its tokens come, and holds the later ones back until their turn.
pub struct Printer<'a> {
    answers: Vec<Held<'a>>,
    turn: usize,
}

struct Held<'a> {
    /// A character may take several tokens.
    decoder:
        DecodeStream<'a, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>,
    text: String,
    is_done: bool,
}

impl<'a> Printer<'a> {
    pub fn new(text: &'a Text, answers: usize) -> Self {
        let decoder = || text.tokenizer.decode_stream(true);
        let answers = (0..answers).map(|_| Held { decoder: decoder(), text: String::new(), is_done: false });
        Self { answers: answers.collect(), turn: 0 }
    }

    pub fn add(&mut self, answer: usize, token: u32, is_last: bool) -> Result<()> {
        let held = &mut self.answers[answer];
        let piece = held.decoder.step(token).map_err(|why| Error::new(format!("token {token} has no text: {why}")))?;
        held.text.extend(piece);
        held.is_done = is_last;
        self.flush().map_err(|why| Error::new(format!("cannot write the text: {why}")))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        let (mut out, count) = (std::io::stdout().lock(), self.answers.len());
        while let Some(held) = self.answers.get_mut(self.turn) {
            out.write_all(std::mem::take(&mut held.text).as_bytes())?;
            if !held.is_done {
                break;
            }
            self.turn += 1;
            out.write_all(if self.turn < count { b"\n\n" } else { b"\n" })?;
        }
        out.flush()
    }
}
