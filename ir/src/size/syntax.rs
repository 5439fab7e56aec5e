//! Sizes as text: `2 * b + max(t - 2, 0) / 2`. Division rounds down.
//!
//! In the IR, a symbol also carries its range and typical value, as in `t[1..4096~128]`. Each of the three numbers may be
//! left out. `{:#}` prints that form.

use std::fmt;
use std::str::FromStr;

use super::{Factor, Size, SizeSymbol};

const MAX_DEPTH: usize = 64;

impl fmt::Display for SizeSymbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        let given = |number: i64, default: i64| if number == default { String::new() } else { number.to_string() };
        let range = format!("{}..{}", given(self.min, 0), given(self.max, Self::DEFAULT_MAX));
        let typical = self.typical.map(|typical| format!("~{typical}")).unwrap_or_default();
        match range.as_str() {
            _ if !f.alternate() => Ok(()),
            ".." if typical.is_empty() => Ok(()),
            ".." => write!(f, "[{typical}]"),
            _ => write!(f, "[{range}{typical}]"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let constant = (self.offset() != 0 || !self.is_open()).then(|| (Vec::new(), self.offset()));
        for (position, (factors, coefficient)) in self.open_terms().iter().chain(&constant).enumerate() {
            f.write_str([["", "-"], [" + ", " - "]][position.min(1)][usize::from(*coefficient < 0)])?;
            let mut separator = "";
            if coefficient.unsigned_abs() != 1 || factors.is_empty() {
                write!(f, "{}", coefficient.unsigned_abs())?;
                separator = " * ";
            }
            for factor in factors {
                f.write_str(std::mem::replace(&mut separator, " * "))?;
                write_factor(f, factor, factors.len() == 1 && *coefficient == 1)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

fn write_factor(f: &mut fmt::Formatter<'_>, factor: &Factor, is_whole_term: bool) -> fmt::Result {
    let text = |size: i64| if f.alternate() { format!("{:#}", Size(size)) } else { Size(size).to_string() };
    let operand = |size: i64| match Size(size).as_symbol().is_some() || size >= 0 {
        true => text(size),
        false => format!("({})", text(size)),
    };
    let text = match *factor {
        Factor::Symbol(ref symbol) => return fmt::Display::fmt(symbol, f),
        Factor::Quotient(a, b) if is_whole_term => format!("{} / {}", operand(a), operand(b)),
        Factor::Quotient(a, b) => format!("({} / {})", operand(a), operand(b)),
        Factor::Min(a, b) => format!("min({}, {})", text(a), text(b)),
        Factor::Max(a, b) => format!("max({}, {})", text(a), text(b)),
    };
    f.write_str(&text)
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Self::parse_list(text)?[..] {
            [size] => Ok(Self(size)),
            _ => Err(format!("'{text}' is not one size")),
        }
    }
}

impl Size {
    /// A shape from its sizes, with commas between them.
    pub fn parse_list(text: &str) -> Result<Vec<i64>, String> {
        let (mut parser, mut sizes) = (Parser { rest: text, depth: 0 }, Vec::new());
        let mut parse = || {
            while !parser.rest.trim().is_empty() {
                (sizes.is_empty() || parser.eat(",")).then_some(())?;
                sizes.push(parser.sum()?.0);
            }
            Some(())
        };
        parse().ok_or_else(|| format!("'{text}' is not a size like 2 * n + 1 or n[1..4096~128], or is too large"))?;
        Ok(sizes)
    }
}

struct Parser<'t> {
    rest: &'t str,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'t str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()));
        word
    }

    fn sum(&mut self) -> Option<Size> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let mut sum = if self.eat("-") { -self.product()? } else { self.product()? };
        loop {
            sum = match () {
                () if self.eat("+") => sum.checked_add(self.product()?)?,
                () if self.eat("-") => sum.checked_add(-self.product()?)?,
                () => break,
            };
        }
        self.depth -= 1;
        Some(sum)
    }

    fn product(&mut self) -> Option<Size> {
        let mut product = self.factor()?;
        loop {
            product = match () {
                () if self.eat("*") => product.checked_mul(self.factor()?)?,
                () if self.eat("/") => product.floor_div(self.factor().filter(|it| it.0 != 0)?).within_limits()?,
                () => return Some(product),
            };
        }
    }

    fn factor(&mut self) -> Option<Size> {
        match self.word() {
            "" => {
                let inner = self.eat("(").then(|| self.sum())??;
                self.eat(")").then_some(inner)
            }
            name @ ("min" | "max") if self.eat("(") => {
                let (first, second) = (self.sum()?, self.eat(",").then(|| self.sum())??);
                self.eat(")").then(|| if name == "min" { first.min(second) } else { first.max(second) })
            }
            number if number.starts_with(|c: char| c.is_ascii_digit()) => Size::checked(number.parse().ok()?),
            name => self.symbol(SizeSymbol::new(name)).map(Size::from),
        }
    }

    fn symbol(&mut self, mut symbol: SizeSymbol) -> Option<SizeSymbol> {
        if !self.eat("[") {
            return Some(symbol);
        }
        let number = |word: &str, default: i64| if word.is_empty() { Some(default) } else { word.parse().ok() };
        let least = self.word();
        if self.eat("..") {
            (symbol.min, symbol.max) = (number(least, 0)?, number(self.word(), symbol.max)?);
        } else if !least.is_empty() {
            return None;
        }
        if self.eat("~") {
            symbol.typical = Some(self.word().parse().ok()?);
        }
        (self.eat("]") && symbol.min <= symbol.max && symbol.max <= SizeSymbol::LIMIT).then_some(symbol)
    }
}
