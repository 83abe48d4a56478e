//! From the bytes of a file to its cells, whatever their encoding, delimiter and form of numbers.

/// How many lines with the word `kernel` are tried as the header.
const MOST_TITLES: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// UTF-16 is known by its byte-order mark or by its zeros. What is not UTF-8 either is taken for Latin-1.
pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).unwrap_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect()),
    };
    // Files that were joined have a mark in the middle, and old DOS programs end a file with Ctrl-Z.
    text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
}

/// The header's place in the text, and the delimiter. A title that is just "Kernel" yields to a row with more cells.
pub(super) fn find_header(text: &str) -> Option<(usize, u8)> {
    let lines = text.split_inclusive('\n').scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
    let mut lone = None;
    for (start, line) in lines.filter(|(_, line)| line.to_ascii_lowercase().contains("kernel")).take(MOST_TITLES) {
        let split = DELIMITERS.map(|delimiter| (delimiter, records(line, 0, delimiter).last().unwrap_or_default().1));
        let headers = split.iter().filter(|(_, cells)| cells.iter().any(|cell| cell.eq_ignore_ascii_case("kernel")));
        let filled =
            headers.map(|(delimiter, cells)| (cells.iter().filter(|cell| !cell.is_empty()).count(), *delimiter));
        match filled.rev().max_by_key(|candidate| candidate.0) {
            Some((2.., delimiter)) => return Some((start, delimiter)),
            Some((_, delimiter)) => lone = lone.or(Some((start, delimiter))),
            None => {}
        }
    }
    lone
}

/// The line and the trimmed cells of each record from `start` on, less the comments.
pub(super) fn records(text: &str, start: usize, delimiter: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(&text.as_bytes()[start..]);
    let (mut line, mut counted) = (1, 0);
    let records = reader.into_records().map_while(Result::ok).map(move |record| {
        // The reader's position is before the empty lines that it skipped.
        let at = start + record.position().map_or(0, |position| position.byte() as usize);
        let at = text.len() - text[at..].trim_start_matches('\n').len();
        line += text[counted..at].matches('\n').count();
        counted = at;
        (line, record.iter().map(clean).collect::<Vec<_>>())
    });
    records.filter(|(_, cells)| !(cells[0].starts_with("# ") || cells[0].starts_with('#') && cells.len() == 1))
}

/// A cell without the spaces and quotes around it.
fn clean(cell: &str) -> String {
    let cell = cell.trim();
    let cell = ['"', '\''].iter().find_map(|&quote| cell.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(cell);
    cell.trim().to_owned()
}

/// A whole number in plain digits, where a spreadsheet has made it `64.0` or `2.048E+03`. Two forms stay, to be
/// refused: `1.000` may mean a thousand, and `1.05E+06` has lost digits.
pub(super) fn plain_digits(cell: String) -> String {
    let plain = || {
        let (mantissa, exponent) = cell.split_once(['e', 'E']).map_or((&*cell, None), |(m, e)| (m, Some(e)));
        let (whole, decimals) = mantissa.split_once(['.', ','])?;
        let (moved, rest) = decimals.split_at_checked(exponent.map_or(Ok(0), str::parse).ok()?)?;
        let exact = rest.bytes().all(|digit| digit == b'0') && (exponent.is_some() || rest.len() != 3);
        format!("{whole}{moved}").parse::<u64>().ok().filter(|_| exact)
    };
    plain().map_or(cell.clone(), |number| number.to_string())
}

/// A number with a point in place of its decimal comma. One such as `1,024` stays, to be refused.
pub(super) fn decimal_point(cell: String) -> String {
    let may_be_thousands = |(whole, rest): (&str, &str)| rest.len() == 3 && !matches!(whole, "0" | "-0");
    let pointed = cell.replacen(',', ".", 1);
    if pointed.parse::<f64>().is_ok() && !cell.split_once(',').is_some_and(may_be_thousands) { pointed } else { cell }
}
