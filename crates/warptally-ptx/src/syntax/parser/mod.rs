//! Builds the syntax tree, by recursive descent with one token of lookahead.

mod constants;
mod initialisers;

use rustc_hash::FxHashMap;
use warptally_core::{Dim3, Site, WARP_SIZE};

use super::lexer::{Lexer, Token, unescape};
use super::{Declaration, Declared, Function, Instruction, Location, Number, Operand, Statement, Symbol, Tree};
use crate::{ParseError, limits};

/// Of braces in a body, and of brackets in an operand.
const MAX_NESTING: usize = 64;

type Parsed<T> = Result<T, ParseError>;

pub fn parse(text: &str, file_name: &str) -> Parsed<Tree> {
    let mut lexer = Lexer::new(text);
    let token = lexer.next();
    let mut parser = Parser { lexer, token, file_name, tree: Tree::default(), latest_at: FxHashMap::default() };
    if text.len() > limits::TEXT_BYTES {
        let limit = limits::TEXT_BYTES >> 20;
        return parser.fail(format!("the file is past the limit of {limit} MiB; compile fewer kernels into it"));
    }
    if token != Token::Directive("version") {
        return parser.expected("`.version`, with which PTX begins");
    }
    while parser.token != Token::End {
        parser.item()?;
    }
    Ok(parser.tree)
}

/// Whether it is a name other than that of PTX's one named constant.
fn is_symbol(token: Token) -> bool {
    matches!(token, Token::Name(name) if name != "WARP_SZ")
}

struct Parser<'s> {
    lexer: Lexer<'s>,
    token: Token<'s>,
    file_name: &'s str,
    tree: Tree,
    /// The latest `.loc` of each file, line and column, which is the one that `inlined_at` means.
    latest_at: FxHashMap<[u64; 3], usize>,
}

impl<'s> Parser<'s> {
    fn item(&mut self) -> Parsed<()> {
        let mut is_extern = false;
        while let Token::Directive(linkage @ ("visible" | "extern" | "weak" | "common")) = self.token {
            is_extern |= linkage == "extern";
            self.advance();
        }
        if self.state_space().is_some() {
            for variable in self.declarations(is_extern)? {
                let symbol = Symbol::Variable(self.tree.variables.len());
                if !(is_extern && self.tree.symbols.contains_key(&variable.name)) {
                    self.tree.symbols.insert(variable.name.clone(), symbol);
                }
                self.tree.variables.push(variable);
            }
            return Ok(());
        }
        match self.token {
            Token::Directive("entry" | "func") => self.function(),
            Token::Directive("version") => self.advance().literal().map(drop),
            Token::Directive("target") => {
                let targets = self.advance().separated(Self::name)?;
                self.tree.target = targets.into_iter().find(|it| it.starts_with("sm_")).unwrap_or_default();
                Ok(())
            }
            Token::Directive("address_size") => {
                let line = self.lexer.line;
                self.tree.narrow_addresses = (self.advance().integer()? != 64).then_some(line);
                Ok(())
            }
            Token::Directive("file") => self.file(),
            Token::Directive("pragma") => self.skip_past(';'),
            Token::Directive("section") => self.skip_past('}'),
            Token::Directive("alias") => {
                let alias = self.advance().name()?;
                let target = self.mark(',')?.name()?;
                let Some(&symbol) = self.tree.symbols.get(&target) else {
                    return self.fail(format!("`{target}` is not declared"));
                };
                self.tree.symbols.insert(alias, symbol);
                self.mark(';').map(drop)
            }
            _ => self.expected("a kernel, a function or a variable"),
        }
    }

    fn file(&mut self) -> Parsed<()> {
        let index = self.advance().integer()?;
        let mut path = String::new();
        // LLVM may give the folder and the name apart.
        while let Token::Text(part) = self.token {
            let part = unescape(part);
            path = if path.is_empty() || part.starts_with('/') { part } else { format!("{path}/{part}") };
            self.advance();
        }
        while self.eat(',') {
            self.integer()?;
        }
        self.tree.files.insert(index, path);
        Ok(())
    }

    fn function(&mut self) -> Parsed<()> {
        let is_entry = self.token == Token::Directive("entry");
        let mut function = Function { is_entry, line: self.lexer.line, ..Function::default() };
        self.advance().skip_attribute()?;
        function.returns = self.parameters()?;
        function.name = self.name()?;
        function.parameters = self.parameters()?;
        while let Token::Directive(directive) = self.token {
            self.advance();
            let tuning = &mut function.tuning;
            match directive {
                "maxntid" => tuning.max_threads = Some(self.shape()?),
                "reqntid" => tuning.required_block = Some(self.shape()?),
                "reqnctapercluster" => tuning.required_cluster = Some(self.shape()?),
                "minnctapersm" => tuning.min_blocks = Some(self.shape()?.x),
                "maxnreg" => tuning.max_registers = Some(self.shape()?.x),
                "pragma" => self.skip_past(';')?,
                _ => {
                    let is_hint =
                        matches!(directive, "noreturn" | "maxnctapersm" | "explicitcluster" | "maxclusterrank");
                    if !is_hint && !directive.starts_with("abi_preserve") {
                        function.other_directives.push(directive.to_owned());
                    }
                    if let Token::Number(_) | Token::Unsigned(_) = self.token {
                        self.shape()?;
                    }
                }
            }
        }
        if !self.eat(';') {
            function.body = Some(self.mark('{')?.body()?);
        }
        match self.tree.symbols.get(&function.name) {
            Some(&Symbol::Function(index)) if self.tree.functions[index].body.is_none() => {
                self.tree.functions[index] = function;
            }
            Some(Symbol::Function(_)) if function.body.is_none() => {}
            Some(_) => {
                self.lexer.line = function.line;
                return self.fail(format!("`{}` is defined twice", function.name));
            }
            None => {
                self.tree.symbols.insert(function.name.clone(), Symbol::Function(self.tree.functions.len()));
                self.tree.functions.push(function);
            }
        }
        Ok(())
    }

    fn shape(&mut self) -> Parsed<Dim3> {
        let sizes = self.separated(Self::integer)?;
        let size = |axis: usize| sizes.get(axis).map_or(1, |&size| u32::try_from(size).unwrap_or(u32::MAX));
        Ok(Dim3::new(size(0), size(1), size(2)))
    }

    fn parameters(&mut self) -> Parsed<Vec<Declaration>> {
        if !self.eat('(') || self.eat(')') {
            return Ok(Vec::new());
        }
        let parameters = self.separated(|parser| {
            let head = parser.declaration_head(false)?;
            parser.declarator(head)
        })?;
        self.mark(')')?;
        Ok(parameters)
    }

    fn body(&mut self) -> Parsed<Vec<Statement>> {
        let mut body = Vec::new();
        let mut location = None;
        let mut depth = 0;
        loop {
            let line = self.lexer.line;
            match self.token {
                Token::Mark('{') if depth == MAX_NESTING => return self.fail("braces are nested too deeply".into()),
                Token::Mark('{') => {
                    depth += 1;
                    self.advance();
                    body.push(Statement::Open);
                }
                Token::Mark('}') => {
                    self.advance();
                    if depth == 0 {
                        return Ok(body);
                    }
                    depth -= 1;
                    body.push(Statement::Close);
                }
                Token::Mark(';') => drop(self.advance()),
                Token::Directive("loc") => location = Some(self.advance().location()?),
                Token::Directive("file") => self.file()?,
                Token::Directive("pragma") => {
                    body.extend((self.advance().token == Token::Text("nounroll")).then_some(Statement::NoUnroll));
                    self.skip_past(';')?;
                }
                Token::Directive("callprototype" | "calltargets") => self.skip_past(';')?,
                Token::Directive(_) => body.extend(self.declarations(false)?.into_iter().map(Statement::Declare)),
                Token::Mark('@') => {
                    let guard = Some(self.advance().operand(0)?);
                    let opcode = self.name()?;
                    body.push(Statement::Instruction(self.instruction(line, location, guard, opcode)?));
                }
                Token::Name(_) => {
                    let name = self.name()?;
                    body.push(if !self.eat(':') {
                        Statement::Instruction(self.instruction(line, location, None, name)?)
                    } else if self.token == Token::Directive("branchtargets") {
                        Statement::Targets { name, labels: self.advance().separated(Self::name)? }
                    } else {
                        Statement::Label(name)
                    });
                }
                _ => return self.expected("an instruction or `}`"),
            }
        }
    }

    fn location(&mut self) -> Parsed<usize> {
        let position = [self.integer()?, self.integer()?, self.integer()?];
        let mut inlined_at = None;
        while self.eat(',') {
            if self.name()? == "inlined_at" {
                let caller = [self.integer()?, self.integer()?, self.integer()?];
                let known = self.latest_at.get(&caller).copied();
                inlined_at = Some(known.unwrap_or_else(|| self.add_location(caller, None)));
            } else if let Token::Directive(_) = self.token {
                self.advance().offset(0)?;
            } else {
                self.operand(0)?;
            }
        }
        Ok(self.add_location(position, inlined_at))
    }

    fn add_location(&mut self, position: [u64; 3], inlined_at: Option<usize>) -> usize {
        let index = self.tree.locations.len();
        self.tree.locations.push(Location { file: position[0], line: position[1] as u32, inlined_at });
        self.latest_at.insert(position, index);
        index
    }

    fn instruction(
        &mut self,
        line: u32,
        location: Option<usize>,
        guard: Option<Operand>,
        mut opcode: String,
    ) -> Parsed<Instruction> {
        while let Token::Directive(modifier) = self.token {
            opcode.extend([".", modifier]);
            self.advance();
        }
        // Only in a call do round brackets make a list.
        let operand = |parser: &mut Self| match parser.token {
            Token::Mark('(') if opcode.starts_with("call") => parser.list(')', 0).map(Operand::List),
            _ => parser.operand(0),
        };
        let operands = if self.token == Token::Mark(';') { Vec::new() } else { self.separated(operand)? };
        self.mark(';')?;
        Ok(Instruction { line, location, guard, opcode, operands })
    }

    fn operand(&mut self, depth: usize) -> Parsed<Operand> {
        let operand = match self.token {
            _ if depth >= MAX_NESTING => return self.fail("brackets are nested too deeply".into()),
            Token::Mark('{') => Operand::List(self.list('}', depth)?),
            Token::Mark('[') => {
                let mut items = self.list(']', depth)?;
                // It says where the memory is shared, which changes no address.
                if self.token == Token::Directive("unified") {
                    self.advance();
                }
                if items.len() == 1 { Operand::Address(Box::new(items.remove(0))) } else { Operand::List(items) }
            }
            Token::Mark('!') if is_symbol(self.peek()) => Operand::Not(self.advance().name()?),
            Token::Mark('-') if is_symbol(self.peek()) => Operand::Negated(self.advance().name()?),
            token if is_symbol(token) => {
                let name = self.name()?;
                if self.eat('[') {
                    let index = self.operand(depth + 1)?;
                    self.mark(']')?;
                    Operand::Element(name, Box::new(index))
                } else {
                    Operand::Name(name, self.offset(depth)?)
                }
            }
            // A constant keeps its opening bracket or name, as these are part of a kernel's fingerprint.
            Token::Mark('(') => Operand::List(vec![Operand::Number(self.constant(depth)?)]),
            Token::Name(name) => {
                Operand::Name(name.into(), self.integer_constant(depth)?.wrapping_sub(WARP_SIZE as u64) as i64)
            }
            Token::Number(_) | Token::Unsigned(_) | Token::Mark('-' | '+' | '!' | '~') => {
                Operand::Number(self.constant(depth)?)
            }
            _ => return self.expected("an operand"),
        };
        Ok(if self.eat('|') { Operand::Pair(Box::new([operand, self.operand(depth + 1)?])) } else { operand })
    }

    /// The operands between the present bracket and `close`.
    fn list(&mut self, close: char, depth: usize) -> Parsed<Vec<Operand>> {
        let is_empty = self.advance().token == Token::Mark(close);
        let items = if is_empty { Vec::new() } else { self.separated(|parser| parser.operand(depth + 1))? };
        self.mark(close)?;
        Ok(items)
    }

    /// What is added to a name.
    fn offset(&mut self, depth: usize) -> Parsed<i64> {
        let has_offset = matches!(self.token, Token::Mark('+' | '-'));
        Ok(if has_offset { self.integer_constant(depth)? as i64 } else { 0 })
    }

    fn state_space(&self) -> Option<Declared> {
        Some(match self.token {
            Token::Directive("reg") => Declared::Register,
            Token::Directive("param") => Declared::Parameter,
            Token::Directive("global") => Declared::Global,
            Token::Directive("shared") => Declared::Shared,
            Token::Directive("local") => Declared::Local,
            Token::Directive("const") => Declared::Constant,
            Token::Directive("tex") => Declared::Texture,
            _ => return None,
        })
    }

    fn declarations(&mut self, is_extern: bool) -> Parsed<Vec<Declaration>> {
        let head = self.declaration_head(is_extern)?;
        let declarations = self.separated(|parser| parser.declarator(head.clone()))?;
        self.mark(';')?;
        Ok(declarations)
    }

    fn declaration_head(&mut self, is_extern: bool) -> Parsed<Declaration> {
        let Some(space) = self.state_space() else { return self.expected("a state space such as `.reg` or `.param`") };
        let mut head = Declaration {
            name: String::new(),
            line: self.lexer.line,
            space,
            ty: String::new(),
            align: None,
            is_extern,
            is_pointer: false,
            elements: None,
            vector: 1,
            numbered: None,
            initial: Vec::new(),
        };
        self.advance().skip_attribute()?;
        while let Token::Directive(word) = self.token {
            self.advance();
            match word {
                // After `.ptr` these describe what is pointed to.
                "align" if head.is_pointer => drop(self.integer()?),
                _ if head.is_pointer => {}
                "align" => head.align = Some(self.integer()?),
                "ptr" => head.is_pointer = true,
                "v2" | "v4" | "v8" => {
                    head.elements = word[1..].parse().ok();
                    head.vector = head.elements.unwrap_or(1);
                }
                _ if head.ty.is_empty() && word.len() <= 16 => head.ty = word.to_owned(),
                _ => return self.fail("a declaration has one type".into()),
            }
            self.skip_attribute()?;
        }
        if head.align.is_some_and(|align| !align.is_power_of_two() || align > 1 << 20) {
            return self.fail("an alignment must be a power of two, up to 2^20".into());
        }
        Ok(head)
    }

    fn declarator(&mut self, mut declaration: Declaration) -> Parsed<Declaration> {
        declaration.name = self.name()?;
        if self.eat('<') {
            declaration.numbered = Some(self.integer()?);
            self.mark('>')?;
        }
        let mut dimensions = Vec::new();
        while self.eat('[') {
            let size = if self.token == Token::Mark(']') { 0 } else { self.integer()? };
            dimensions.push(size);
            declaration.elements = Some(declaration.elements.unwrap_or(1).saturating_mul(size));
            self.mark(']')?;
        }
        if self.eat('=') {
            self.initialiser(&mut declaration, dimensions)?;
        }
        Ok(declaration)
    }

    fn skip_attribute(&mut self) -> Parsed<()> {
        if self.token != Token::Directive("attribute") {
            return Ok(());
        }
        self.skip_past(')')?;
        self.eat(')');
        Ok(())
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self) -> Parsed<String> {
        let Token::Name(name) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(name.to_owned())
    }

    fn integer(&mut self) -> Parsed<u64> {
        match self.literal()?.number() {
            Number::Integer(value) => Ok(value),
            _ => self.fail("expected an integer, found a float".into()),
        }
    }

    fn skip_past(&mut self, mark: char) -> Parsed<()> {
        while !matches!(self.token, Token::End | Token::Broken(_)) && self.token != Token::Mark(mark) {
            self.advance();
        }
        self.mark(mark).map(drop)
    }

    fn mark(&mut self, mark: char) -> Parsed<&mut Self> {
        if self.eat(mark) { Ok(self) } else { self.expected(&format!("`{mark}`")) }
    }

    fn eat(&mut self, mark: char) -> bool {
        let found = self.token == Token::Mark(mark);
        if found {
            self.advance();
        }
        found
    }

    fn peek(&self) -> Token<'s> {
        self.lexer.clone().next()
    }

    fn advance(&mut self) -> &mut Self {
        self.token = self.lexer.next();
        self
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        self.fail(format!("expected {what}, found {}", self.token))
    }

    fn fail<T>(&self, message: String) -> Parsed<T> {
        Err(ParseError { site: Site { file: self.file_name.to_owned(), line: self.lexer.line }, message })
    }
}
