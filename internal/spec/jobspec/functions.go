package jobspec

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
)

// functions holds those of Nomad's functions that are pure. Any other gives an unknown value.
var functions = sync.OnceValue(func() *hcl.EvalContext {
	return &hcl.EvalContext{Functions: map[string]function.Function{
		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "log": stdlib.LogFunc, "max": stdlib.MaxFunc,
		"min": stdlib.MinFunc, "parseint": stdlib.ParseIntFunc, "pow": stdlib.PowFunc, "signum": stdlib.SignumFunc,

		"chomp": stdlib.ChompFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc, "join": stdlib.JoinFunc,
		"lower": stdlib.LowerFunc, "regex_replace": stdlib.RegexReplaceFunc, "replace": stdlib.ReplaceFunc, "split": stdlib.SplitFunc,
		"strlen": stdlib.StrlenFunc, "strrev": stdlib.ReverseFunc, "substr": stdlib.SubstrFunc, "title": stdlib.TitleFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc, "formatdate": stdlib.FormatDateFunc, "timeadd": stdlib.TimeAddFunc,

		"chunklist": stdlib.ChunklistFunc, "coalesce": stdlib.CoalesceFunc, "coalescelist": stdlib.CoalesceListFunc,
		"compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc, "distinct": stdlib.DistinctFunc,
		"element": stdlib.ElementFunc, "flatten": stdlib.FlattenFunc, "index": stdlib.IndexFunc, "keys": stdlib.KeysFunc,
		"length": stdlib.LengthFunc, "lookup": stdlib.LookupFunc, "merge": stdlib.MergeFunc, "range": stdlib.RangeFunc,
		"setintersection": stdlib.SetIntersectionFunc, "setproduct": stdlib.SetProductFunc, "setunion": stdlib.SetUnionFunc,
		"slice": stdlib.SliceFunc, "sort": stdlib.SortFunc, "values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,

		"csvdecode": stdlib.CSVDecodeFunc, "jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
		"md5": digest(md5.New), "sha1": digest(sha1.New), "sha256": digest(sha256.New), "sha512": digest(sha512.New),
		"basename": textFunction(filepath.Base), "dirname": textFunction(filepath.Dir), "urlencode": textFunction(url.QueryEscape),
		"base64encode": textFunction(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),
		"base64decode": textFunction(func(s string) string {
			decoded, err := base64.StdEncoding.DecodeString(s)
			if err != nil {
				return spec.Hole("base64decode()")
			}
			return string(decoded)
		}),
	}}
})

func textFunction(apply func(string) string) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "text", Type: cty.String}},
		Type:   function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			return cty.StringVal(apply(args[0].AsString())), nil
		},
	})
}

func digest(newHash func() hash.Hash) function.Function {
	return textFunction(func(s string) string {
		h := newHash()
		h.Write([]byte(s))
		return hex.EncodeToString(h.Sum(nil))
	})
}

var (
	plainFormat = lazyRegexp(`^([^%]|%[sv%])*$`)
	wideFormat  = lazyRegexp(`%[-+# .0-9\[\]]*[0-9]{4}`)
)

// onlyMoves reports whether a function passes an argument on without reading its text, so that it may hold holes.
func onlyMoves(name string, position int, first cty.Value) bool {
	switch name {
	case "concat", "flatten", "merge", "coalescelist", "join":
		return true
	case "keys", "values", "length", "element", "slice", "chunklist", "lookup":
		return position == 0
	case "format", "formatlist":
		return position > 0 && plainFormat().MatchString(textOf(first))
	}
	return false
}

func textOf(v cty.Value) string {
	if v.Type() != cty.String || !v.IsKnown() || v.IsNull() {
		return ""
	}
	return v.AsString()
}

func (e *evaluator) call(x *hclsyntax.FunctionCallExpr, s *scope) cty.Value {
	at := x.Range()
	switch _, isPure := functions().Functions[x.Name]; {
	case x.Name == "try" || x.Name == "can":
		return e.try(x, s)
	case x.Name == "file" && len(x.Args) == 1:
		return e.made(at, e.readFile(textOf(e.exact(x.Args[0], s)), at))
	case !isPure || len(x.Args) == 0:
		return cty.DynamicVal
	}
	args := make([]cty.Value, len(x.Args))
	for i, arg := range x.Args {
		args[i] = e.value(arg, s)
	}
	if last := len(args) - 1; x.ExpandFinal {
		if !isCollection(args[last]) {
			return cty.DynamicVal
		}
		args = append(args[:last], args[last].AsValueSlice()...)
	}
	call, sizes, allExact := &hclsyntax.FunctionCallExpr{Name: x.Name}, make([]int, len(args)), true
	for i, arg := range args {
		before := e.steps
		if !e.weigh(at, arg, 0) {
			return cty.DynamicVal
		}
		sizes[i] = e.steps - before
		if !isExact(arg) {
			if allExact = false; !onlyMoves(x.Name, i, args[0]) {
				return cty.DynamicVal
			}
			if x.Name == "format" && !arg.IsKnown() {
				arg = cty.StringVal(spec.Hole(describe(x.Args[min(i, len(x.Args)-1)])))
			}
		}
		call.Args = append(call.Args, literal(arg, at))
	}
	if len(args) == 0 || !e.spend(at, growth(x.Name, args, sizes)) {
		return cty.DynamicVal
	}
	var result cty.Value
	if e.catch(func() { result = e.delegate(at, call, functions()) }) != nil && allExact {
		return e.fail(at, x.Name+"() cannot take these arguments")
	}
	e.keepDerivedSecret(result, args)
	return result
}

// growth bounds, in steps, the work of a function whose result can be far larger than its arguments.
func growth(name string, args []cty.Value, sizes []int) int {
	length, rest := len(textOf(args[0])), 0
	for _, size := range sizes[1:] {
		rest += size
	}
	switch name {
	case "setproduct":
		product := len(args)
		for _, size := range sizes {
			product = min(product*size, maxSteps+1)
		}
		return product
	case "format", "formatlist":
		if wideFormat().MatchString(textOf(args[0])) {
			return maxSteps + 1
		}
		return length * rest
	case "join":
		return sizes[0] * rest
	case "replace", "regex_replace":
		return length * rest / 4
	case "split":
		return rest * bytesPerStep / 4
	case "jsondecode", "csvdecode":
		return length
	case "distinct":
		return sizes[0] * sizes[0] / 16
	}
	return 0
}

func (e *evaluator) try(x *hclsyntax.FunctionCallExpr, s *scope) cty.Value {
	for _, arg := range x.Args {
		var v cty.Value
		failed := e.catch(func() { v = e.exact(arg, s) }) != nil
		switch {
		case x.Name == "can" && failed, x.Name == "can" && v.IsKnown():
			return cty.BoolVal(!failed)
		case !failed:
			return v
		}
	}
	return e.fail(x.Range(), "every argument of try() fails")
}

// readFile looks beside the job and then in the root, as Nomad's own base is wherever its user stood.
func (e *evaluator) readFile(path string, at hcl.Range) cty.Value {
	if path == "" {
		return cty.DynamicVal
	}
	if root, err := os.OpenRoot(e.file.Root); err == nil {
		defer root.Close()
		base, _ := filepath.Abs(e.file.Root)
		folder, _ := filepath.Abs(filepath.Dir(e.file.Path))
		for _, candidate := range []string{filepath.Join(folder, path), filepath.Join(base, path)} {
			if filepath.IsAbs(path) {
				candidate = path
			}
			name, _ := filepath.Rel(base, candidate)
			// Reading a pipe would hang.
			if info, err := root.Stat(name); err == nil && info.Mode().IsRegular() && e.spend(at, 100+int(info.Size()/bytesPerStep)) {
				if content, err := fs.ReadFile(root.FS(), filepath.ToSlash(name)); err == nil {
					return cty.StringVal(string(content))
				}
			}
		}
	}
	e.spend(at, 100)
	e.noteUnchecked("file()", at, "it names no readable file inside the folder that was given")
	return cty.DynamicVal
}

func (e *evaluator) noteUnchecked(what string, at hcl.Range, why string) {
	note := finding.Unchecked{What: what + " at " + e.file.At(at.Start.Line).String(), Why: why}
	if !slices.Contains(e.set.Unchecked, note) {
		e.set.Unchecked = append(e.set.Unchecked, note)
	}
}
