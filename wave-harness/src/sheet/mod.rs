//! Reads a list of configurations as people and spreadsheets save it.

mod cells;
mod file_names;

use crate::catalog::Catalog;
use crate::files;
use crate::recipe::Recipe;
use cells::{decimal_point, decode, find_header, plain_digits, records};
use file_names::{file_name, make_names_distinct};
use std::collections::HashSet;
use std::path::Path;
use wave::{Error, Result};
use wave_runtime::limits;

/// Of a list, and of the combinations of sweeps.
pub const MOST_CONFIGURATIONS: usize = 1 << 16;
/// Each cell keeps a copy of its heading.
const LONGEST_HEADING: usize = 128;
/// Columns for people. Any other that is no setting is an error, as it may be a misspelt one.
const REMARKS: [&str; 7] = ["note", "notes", "comment", "comments", "remark", "remarks", "description"];

/// One configuration.
#[derive(Debug)]
pub struct Row {
    /// Its line in the file, from 1.
    pub line: usize,
    /// Safe as the start of a file's name, and unlike that of any other row in any letter case.
    pub name: String,
    /// The name as the list has it, or else the kernel's. Rows may share it.
    pub title: String,
    /// The name of its kernel.
    pub kernel: String,
    /// The cells that are filled, by column. An error if the row does not fit the header.
    pub settings: Result<Vec<(String, String)>>,
}

impl Row {
    /// What the row asks for, with `defaults` for the settings that it leaves out.
    pub fn recipe(&self, catalog: &Catalog, defaults: &[(String, String)]) -> Result<Recipe> {
        if self.kernel.is_empty() {
            return Err(Error::new("the row has nothing in the column `kernel`").help("start a remark with `# `"));
        }
        catalog.recipe(&self.kernel, &[defaults, self.settings.as_ref().map_err(Error::clone)?].concat())
    }
}

/// The rows of a file that lists kernels of `catalog`.
pub fn read_file(path: &Path, catalog: &Catalog) -> Result<Vec<Row>> {
    read(&files::read(path, limits::CONFIG_LIST)?, catalog)
        .map_err(|error| Error::new(format!("{}: {error}", path.display())))
}

/// The rows under the header, which is the first row with a cell `kernel`.
pub fn read(bytes: &[u8], catalog: &Catalog) -> Result<Vec<Row>> {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let (start, delimiter) = find_header(&text).ok_or_else(|| {
        Error::new("no row has the column `kernel`").help("start the list with a header such as `kernel,dtype,M,N,K`")
    })?;
    let mut records = records(&text, start, delimiter);
    let (header_line, header) = records.next().unwrap_or_default();
    if let Some(bytes) = header.iter().map(String::len).find(|&bytes| bytes > LONGEST_HEADING) {
        return Err(Error::new(format!(
            "line {header_line} has a heading of {bytes} bytes, and the limit is {LONGEST_HEADING}"
        )));
    }
    let mut seen = HashSet::new();
    if let Some(twice) = header.iter().find(|column| !column.is_empty() && !seen.insert(column.to_lowercase())) {
        return Err(Error::new(format!("line {header_line} names the column `{twice}` twice")));
    }
    let is_header =
        |cells: &[String]| cells.iter().zip(&header).all(|(cell, column)| cell.eq_ignore_ascii_case(column));
    let rows = records.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()) && !is_header(cells));
    let kernels = header.iter().position(|column| column.eq_ignore_ascii_case("kernel")).unwrap_or(0);
    let rows =
        rows.map(|(line, cells)| match cells.iter().any(|cell| holds_a_row(cell, delimiter, kernels, catalog)) {
            true => Err(Error::new(format!("a quote on line {line} is not closed, and takes in the rows under it"))),
            false => Ok(row(line, &header, cells)),
        });
    let mut rows = rows.take(MOST_CONFIGURATIONS + 1).collect::<Result<Vec<_>>>()?;
    if let Some(Row { line, .. }) = rows.get(MOST_CONFIGURATIONS) {
        return Err(Error::new(format!("line {line} is past the limit of {MOST_CONFIGURATIONS} configurations")));
    }
    if rows.is_empty() {
        return Err(Error::new(format!("there is no configuration under the header on line {header_line}")));
    }
    make_names_distinct(&mut rows);
    Ok(rows)
}

/// Whether a later line of `cell` has cells of its own, with a kernel's name in the column `kernels`.
fn holds_a_row(cell: &str, delimiter: u8, kernels: usize, catalog: &Catalog) -> bool {
    let delimiter = char::from(delimiter);
    let mut names =
        cell.lines().skip(1).filter(|line| line.contains(delimiter)).map(|line| line.split(delimiter).nth(kernels));
    names.any(|name| name.is_some_and(|name| catalog.has(name)))
}

fn row(line: usize, header: &[String], cells: Vec<String>) -> Row {
    let (mut name, mut kernel, mut settings, mut stray) = (None, String::new(), Vec::new(), None);
    for (i, cell) in cells.into_iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match header.get(i).map(|column| (column, column.to_lowercase())) {
            Some((_, lower)) if lower == "name" => name = Some(cell),
            Some((_, lower)) if lower == "kernel" => kernel = cell,
            Some((_, lower)) if REMARKS.contains(&&*lower) => {}
            // pandas and R number the rows in a first column with no heading.
            Some((column, _)) if column.is_empty() && i == 0 && cell.parse::<u64>().is_ok() => {}
            Some((column, _)) if !column.is_empty() => {
                settings.push((column.clone(), decimal_point(plain_digits(cell))))
            }
            _ => stray = Some(Error::new(format!("`{cell}` is in column {}, which has no heading", i + 1))),
        }
    }
    let described = || {
        let values = settings.iter().map(|(_, value)| value.to_lowercase());
        [kernel.to_lowercase()].into_iter().chain(values).collect::<Vec<_>>().join("_")
    };
    let title = name.clone().unwrap_or_else(|| kernel.to_lowercase());
    Row {
        line,
        title,
        name: file_name(&name.unwrap_or_else(described)),
        kernel,
        settings: stray.map_or(Ok(settings), Err),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<Row>> {
        super::read(bytes, &Catalog::Library)
    }

    fn rows(bytes: &[u8]) -> Vec<String> {
        let show = |row: Row| {
            let settings = row.settings.map(|cells| cells.iter().map(|(k, v)| format!("{k}={v}")).collect::<Vec<_>>());
            format!("{} {}", row.kernel, settings.map_or_else(|error| error.to_string(), |cells| cells.join(" ")))
        };
        read(bytes).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn reads_what_people_save() {
        let plain = "kernel,dtype,M\ngemm,f16,64\nsoftmax,,\n";
        let utf16: Vec<u8> =
            format!("\u{feff}{}", plain.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            plain.as_bytes(),
            &utf16,
            b"kernel,dtype,M,Notes\ngemm,f16,6.40E+01,\"fast, so far\"\nsoftmax,,,slow",
            b"\xef\xbb\xbfKERNEL;dtype;M\r\ngemm;f16;64,0\r\n;;\r\nsoftmax",
            b"Kernel\nR\xe9sum\xe9, with a \"quote\n\nkernel , dtype , M,\r gemm, \"f16\", 64.0,\r\r# off,f16,1\rsoftmax,,\r",
            b"sep=|\n|kernel|dtype|M\n0|gemm|f16|64\n|kernel|dtype|M\n1|softmax||",
        ] {
            assert_eq!(rows(bytes), ["gemm dtype=f16 M=64", "softmax "], "{}", String::from_utf8_lossy(bytes));
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        assert_eq!(
            rows(b"kernel,M\ngemm,1,024\ngemm,1.000\ngemm,1.05E+06"),
            ["gemm `024` is in column 3, which has no heading", "gemm M=1.000", "gemm M=1.05E+06"]
        );
        assert_eq!(rows(b"kernel;a;b;c;d\ngemm;0,001;1,00E-05;1,024;k,v"), ["gemm a=0.001 b=1.00E-05 c=1,024 d=k,v"]);
        assert_eq!(rows(b"kernel,notes\ngemm,\"as fast as\nsoftmax\""), ["gemm "]);
        for (text, cause) in [
            ("a,b\n1,2", "no row has"),
            ("kernel,M,m\ngemm", "`m` twice"),
            ("\nkernel,M\n,", "line 2"),
            ("kernel,notes\ngemm,\"5 inch\nsoftmax,x", "a quote on line 2 is not closed"),
        ] {
            assert!(read(text.as_bytes()).unwrap_err().to_string().contains(cause), "{text}");
        }
    }

    #[test]
    fn limits() {
        let list = |rows| format!("kernel\n{}", "gemm\n".repeat(rows));
        let refusal = |text: String| read(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(refusal(list(MOST_CONFIGURATIONS + 1)), "line 65538 is past the limit of 65536 configurations");
        assert!(refusal(format!("kernel,{}\ngemm,1", "M".repeat(129))).ends_with("129 bytes, and the limit is 128"));
        assert_eq!(rows(format!("{}kernel,M\ngemm,1", "\n".repeat(1 << 16)).as_bytes()), ["gemm M=1"]);
    }

    #[test]
    fn names_stay_inside_the_folder_and_apart() {
        let rows =
            read(b"title\nname,kernel,M\n../up,gemm\n/abs,gemm\n\na,gemm\nA,gemm\na_2,gemm\n,gemm,8\n..,gemm").unwrap();
        let names: Vec<_> = rows.iter().map(|row| (row.line, &*row.name)).collect();
        assert_eq!(names, [(3, "_._up"), (4, "_abs"), (6, "a"), (7, "A_3"), (8, "a_2"), (9, "gemm_8"), (10, "_.")]);
    }
}
