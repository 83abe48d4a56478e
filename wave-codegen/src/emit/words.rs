//! One thread's elements, and their packing into 32-bit words.
//!
//! A narrow element that came in a word stays in it until arithmetic needs it, so tiles that only move (from memory
//! to shared memory to a matrix instruction, or around a loop) are never taken apart.

use super::code::{Code, V, element, id, vector};
use wave_core::DType;

#[derive(Clone, Copy)]
pub(super) struct Element<'c> {
    value: V<'c>,
    /// If set, `value` is a word and the element is this part of it.
    part: Option<usize>,
}

impl<'c> From<V<'c>> for Element<'c> {
    fn from(value: V<'c>) -> Self {
        Self { value, part: None }
    }
}

impl<'c> Element<'c> {
    pub fn part(word: V<'c>, part: usize) -> Self {
        Self { value: word, part: Some(part) }
    }

    /// Its value, unless it is part of a word.
    pub fn whole(self) -> Option<V<'c>> {
        self.part.is_none().then_some(self.value)
    }

    pub fn is_same(self, other: Self) -> bool {
        (id(self.value), self.part) == (id(other.value), other.part)
    }
}

/// Whether `items` are the parts of one word, in order.
pub(super) fn is_word(items: &[Element]) -> bool {
    items.iter().enumerate().all(|(i, item)| item.part == Some(i) && id(item.value) == id(items[0].value))
}

/// How many elements of `dtype` share a word.
pub(super) fn per_word(dtype: DType) -> usize {
    if dtype == DType::Bool { 1 } else { (4 / dtype.bytes() as usize).max(1) }
}

/// The type in which `count` elements move to or from memory at once.
pub(super) fn memory_type(dtype: DType, count: usize) -> String {
    match dtype.bytes() as usize * count {
        1 => "i8".into(),
        2 => "i16".into(),
        bytes => vector(bytes / 4, "i32"),
    }
}

impl<'c> Code<'c> {
    pub fn scalar(&mut self, item: Element<'c>, dtype: DType) -> V<'c> {
        let Some(part) = item.part else { return item.value };
        let parts = self.bitcast(item.value, &vector(per_word(dtype), element(dtype)));
        self.extract(parts, part, element(dtype))
    }

    pub fn scalars(&mut self, items: &[Element<'c>], dtype: DType) -> Vec<V<'c>> {
        items.iter().map(|item| self.scalar(*item, dtype)).collect()
    }

    /// A whole number of words.
    pub fn words(&mut self, items: &[Element<'c>], dtype: DType) -> Vec<V<'c>> {
        let mut words = Vec::new();
        for group in items.chunks(per_word(dtype)) {
            if is_word(group) {
                words.push(group[0].value);
                continue;
            }
            let (scalars, count) = (self.scalars(group, dtype), dtype.bytes().div_ceil(4) as usize);
            let joined = self.join(&scalars, element(dtype));
            let joined = self.bitcast(joined, &vector(count, "i32"));
            words.extend(self.split(joined, count, "i32"));
        }
        words
    }

    /// A word that has two bytes at the bottom of its halves, and anything above them. Only NVIDIA has this.
    pub fn spread_bytes(&mut self, pair: [Element<'c>; 2]) -> V<'c> {
        let (words, [low, high]) = self.words_and_parts(pair);
        let selector = self.int(low | (4 + high) << 8);
        self.call("llvm.nvvm.prmt", &[words[0], words[1], selector], "i32")
    }

    /// A word that has two bytes at the top of its halves, and zeros below them.
    pub fn high_bytes(&mut self, pair: [Element<'c>; 2], is_amd: bool) -> V<'c> {
        if !is_amd {
            let spread = self.spread_bytes(pair);
            let raised = self.with("arith.shli", spread, 8);
            return self.with("arith.andi", raised, 0xff00_ff00u32 as i32);
        }
        // `v_perm_b32` numbers the bytes of its second operand first, and gives zero for 12.
        let (words, [low, high]) = self.words_and_parts(pair);
        let selector = self.int(0x000c_000c | low << 8 | (4 + high) << 24);
        self.call("llvm.amdgcn.perm", &[words[1], words[0], selector], "i32")
    }

    fn words_and_parts(&mut self, bytes: [Element<'c>; 2]) -> ([V<'c>; 2], [i32; 2]) {
        let words = bytes.map(|item| match item.part {
            Some(_) => item.value,
            None => self.pure("arith.extui", &[item.value], "i32", &[]),
        });
        (words, bytes.map(|item| item.part.unwrap_or(0) as i32))
    }

    /// Two `f32`, rounded to a 16-bit float, as a word.
    pub fn truncate_pair(&mut self, values: [V<'c>; 2], dtype: DType) -> V<'c> {
        let pair = self.join(&values, "f32");
        let pair = self.pure("arith.truncf", &[pair], &vector(2, element(dtype)), &[]);
        self.bitcast(pair, "i32")
    }

    /// The inverse of [`Code::words`].
    pub fn unpack(&mut self, words: &[V<'c>], dtype: DType) -> Vec<Element<'c>> {
        if dtype.bytes() < 4 {
            return words.iter().flat_map(|word| (0..per_word(dtype)).map(|part| Element::part(*word, part))).collect();
        }
        let each = words.chunks(dtype.bytes() as usize / 4).map(|words| {
            let joined = self.join(words, "i32");
            self.bitcast(joined, element(dtype)).into()
        });
        each.collect()
    }

    /// `items` as one value of their [`memory_type`].
    pub fn pack_for_memory(&mut self, items: &[Element<'c>], dtype: DType) -> V<'c> {
        if dtype == DType::Bool {
            let bytes: Vec<_> =
                items.iter().map(|item| self.pure("arith.extui", &[item.value], "i8", &[]).into()).collect();
            return self.pack_for_memory(&bytes, DType::I8);
        }
        if items.len() >= per_word(dtype) {
            let words = self.words(items, dtype);
            return self.join(&words, "i32");
        }
        let scalars = self.scalars(items, dtype);
        let joined = self.join(&scalars, element(dtype));
        self.bitcast(joined, &memory_type(dtype, items.len()))
    }

    /// The inverse of [`Code::pack_for_memory`].
    pub fn unpack_from_memory(&mut self, value: V<'c>, dtype: DType, count: usize) -> Vec<Element<'c>> {
        if dtype == DType::Bool {
            let bytes = self.unpack_from_memory(value, DType::I8, count);
            return self
                .scalars(&bytes, DType::I8)
                .into_iter()
                .map(|byte| self.pure("arith.trunci", &[byte], "i1", &[]).into())
                .collect();
        }
        if count >= per_word(dtype) {
            let words = self.split(value, count * dtype.bytes() as usize / 4, "i32");
            return self.unpack(&words, dtype);
        }
        if count > 1 {
            let word = self.pure("arith.extui", &[value], "i32", &[]);
            return (0..count).map(|part| Element::part(word, part)).collect();
        }
        let joined = self.bitcast(value, &vector(count, element(dtype)));
        self.split(joined, count, element(dtype)).into_iter().map(Element::from).collect()
    }

    /// A tile's elements as they cross the edge of a block: in words, if they are narrow and fill some.
    pub fn carry(&mut self, items: &[Element<'c>], dtype: DType) -> Vec<V<'c>> {
        if is_carried_in_words(items.len(), dtype) { self.words(items, dtype) } else { self.scalars(items, dtype) }
    }

    /// Takes a tile of `count` elements from the front of what [`Code::carry`] made.
    pub fn receive(&mut self, carried: &mut &[V<'c>], count: usize, dtype: DType) -> Vec<Element<'c>> {
        let packed = is_carried_in_words(count, dtype);
        let own = carried.split_off(..if packed { count / per_word(dtype) } else { count }).expect("all were carried");
        if packed { self.unpack(own, dtype) } else { own.iter().copied().map(Element::from).collect() }
    }
}

fn is_carried_in_words(count: usize, dtype: DType) -> bool {
    per_word(dtype) > 1 && count.is_multiple_of(per_word(dtype))
}
