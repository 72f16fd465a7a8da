//! The visible edges of a graph in Graphviz's DOT language.
//!
//! It reads what the Autoware file uses, which has anonymous subgraphs: names, chains of edges,
//! attributes, subgraphs and comments. Ports, HTML and edges between subgraphs are refused.

use std::iter::Peekable;
use std::vec::IntoIter;

use anyhow::{Context, Result, bail, ensure};

#[derive(Debug, PartialEq)]
enum Token {
    Name(String),
    Arrow,
    Mark(char),
}

fn tokens(mut text: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let is_bare = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    while let Some(first) = text.chars().next() {
        text = if text.starts_with("//") || first == '#' {
            text.split_once('\n').map_or("", |(_, rest)| rest)
        } else if let Some(rest) = text.strip_prefix("/*") {
            rest.split_once("*/").context("a comment has no end")?.1
        } else if let Some(rest) = text.strip_prefix("->") {
            tokens.push(Token::Arrow);
            rest
        } else if let Some(rest) = text.strip_prefix('"') {
            let end = rest.match_indices('"').find(|(at, _)| !rest[..*at].ends_with('\\'));
            let (end, _) = end.context("a quotation has no end")?;
            tokens.push(Token::Name(rest[..end].replace("\\\"", "\"")));
            &rest[end + 1..]
        } else if is_bare(first) {
            let (name, rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
            tokens.push(Token::Name(name.into()));
            rest
        } else {
            let is_gap = first.is_whitespace() || matches!(first, ';' | ',');
            ensure!(is_gap || "{}[]=".contains(first), "{first:?} is not understood");
            tokens.extend((!is_gap).then_some(Token::Mark(first)));
            &text[first.len_utf8()..]
        };
    }
    Ok(tokens)
}

struct Parser(Peekable<IntoIter<Token>>);

impl Parser {
    fn skip(&mut self, token: Token) -> bool {
        self.0.next_if_eq(&token).is_some()
    }

    fn name(&mut self) -> Result<String> {
        match self.0.next() {
            Some(Token::Name(name)) => Ok(name),
            Some(Token::Mark(mark)) => bail!("there is {mark:?} where a name belongs"),
            Some(Token::Arrow) => bail!("there is an arrow where a name belongs"),
            None => bail!("it ends too soon"),
        }
    }

    /// Reads any lists of attributes. If they have a style, tells whether that is invisible.
    fn is_invisible(&mut self) -> Result<Option<bool>> {
        let mut found = None;
        while self.skip(Token::Mark('[')) {
            while !self.skip(Token::Mark(']')) {
                let key = self.name()?;
                ensure!(self.skip(Token::Mark('=')), "the attribute {key:?} has no value");
                let value = self.name()?;
                found = (key == "style").then(|| value.contains("invis")).or(found);
            }
        }
        Ok(found)
    }
}

/// Each visible edge's two ends, once, in the file's order.
pub fn edges(text: &str) -> Result<Vec<[String; 2]>> {
    let mut parser = Parser(tokens(text)?.into_iter().peekable());
    // For the file and each open brace, whether edges are invisible by default.
    let (mut scopes, mut edges) = (vec![false], Vec::new());
    while parser.0.peek().is_some() {
        let depth = scopes.len() - 1;
        if parser.skip(Token::Mark('{')) {
            scopes.push(scopes[depth]);
        } else if depth > 0 && parser.skip(Token::Mark('}')) {
            scopes.pop();
        } else {
            let mut chain = vec![parser.name()?];
            if parser.skip(Token::Mark('=')) {
                parser.name()?;
                continue;
            }
            while parser.skip(Token::Arrow) {
                chain.push(parser.name()?);
            }
            let is_invisible = parser.is_invisible()?.unwrap_or(scopes[depth]);
            if chain == ["edge"] {
                scopes[depth] = is_invisible;
            }
            for pair in chain.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]) {
                if !is_invisible && !edges.contains(&pair) {
                    edges.push(pair);
                }
            }
        }
    }
    ensure!(scopes.len() == 1, "it ends too soon");
    Ok(edges)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_edges_and_comments_are_left_out() {
        let text = r##"digraph G { label="a -> z"; node [fillcolor="#FCD975", width=0.5];
            a -> "b c" -> d /* -> e */; // d -> f
            { rank = same; edge[style=invis]; a -> d; d -> g [style=solid] };
            d -> h [style="invis"]; d -> a; d -> a }"##;
        let expected = [["a", "b c"], ["b c", "d"], ["d", "g"], ["d", "a"]];
        assert_eq!(edges(text).unwrap(), expected);
        assert_eq!(edges(&text.replace('\n', "\r\n")).unwrap(), expected);
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for text in ["{ a -> b", "a -> { b c }", "a:n -> b", "\"a", "/* a", "a [b]", "}", "a -- b"]
        {
            assert!(edges(text).is_err(), "{text}");
        }
    }
}
