package jobspec

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/testenv"
)

// textExpression draws an expression of type string over var.a and var.b.
func textExpression(t *rapid.T, depth int) string {
	forms := []string{`"x"`, `"Y-z"`, `""`, "var.a", "var.b"}
	if depth > 0 {
		forms = append(forms, `"${@}-${@}"`, `"p${@}"`, "upper(@)", "md5(@)", `replace(@, "x", @)`, `format("%s:%v", @, @)`, `format("%4s", @)`,
			`join(@, [@, @])`, `(@ == @ ? @ : @)`, `element(concat([@], [@]), 1)`, `sort([@, @])[0]`, `"n${length(distinct([@, @]))}"`,
			`lookup({ x = @ }, @, @)`, `try({ x = @ }[@], @)`, `join("", [for s in [@, @] : "${s}." if s != "x"])`, `substr(@, 0, 2)`,
			`values(merge({ k = @ }, { (@) = @ }))[0]`, `"%{if @ != ""}${@}%{endif}."`, `([{ k = @ }][*].k)[0]`)
	}
	parts := strings.Split(rapid.SampledFrom(forms).Draw(t, "form"), "@")
	expr := parts[0]
	for _, part := range parts[1:] {
		expr += textExpression(t, depth-1) + part
	}
	return expr
}

func TestEvaluationAgreesWithHCLAndUnknownIsNeverDrift(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		value := rapid.SampledFrom([]string{"", "x", "Y-z", "k", "xx"})
		expr, a, b := textExpression(t, 3), value.Draw(t, "a"), value.Draw(t, "b")
		tag := func(vars map[string]string) spec.Pattern {
			file := jobFile(inService("variable \"a\" {}\nvariable \"b\" {}", "tags = ["+expr+"]"))
			file.Vars = vars
			set, err := Read(file)
			if err != nil {
				t.Fatalf("%s: %v", expr, err)
			}
			return set.Services[0].Tags.Items[0]
		}
		whole := tag(map[string]string{"a": a, "b": b})
		for _, given := range []map[string]string{nil, {"a": a}, {"b": b}} {
			if partial := tag(given); !whole.Known() || !partial.Match(whole.String()) {
				t.Fatalf("%s is %q, which %q (given %v) does not match", expr, whole, partial, given)
			}
		}
		context := functions().NewChild()
		context.Variables = map[string]cty.Value{"var": cty.ObjectVal(map[string]cty.Value{"a": cty.StringVal(a), "b": cty.StringVal(b)})}
		context.Functions = map[string]function.Function{"try": tryfunc.TryFunc}
		parsed, _ := hclsyntax.ParseExpression([]byte(expr), "", hcl.InitialPos)
		if want, diags := parsed.Value(context); diags.HasErrors() || want.AsString() != whole.String() {
			t.Fatalf("%s is %q, but HCL gives %#v %v", expr, whole, want, diags)
		}
	})
}

func fuzzRead(t *testing.T, text string) {
	set, err := Read(jobFile(text))
	_, isSkipped := errors.AsType[*spec.Skipped](err)
	fault, isFault := errors.AsType[*spec.Error](err)
	switch {
	case err == nil:
		for _, s := range set.Services {
			if s.Job == nil || s.ID == nil || s.Count.Min < 0 || s.Count.Min > s.Count.Max {
				t.Errorf("a malformed expectation: %+v", s)
			}
		}
	case isFault && (fault.Line < 1 || fault.Line > 1+strings.Count(text, "\n")):
		t.Errorf("no such line: %v", err)
	case !isFault && !isSkipped && !errors.Is(err, spec.ErrOtherKind):
		t.Errorf("an error of no known kind: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	paths, _ := filepath.Glob("testdata/[0-9]*/job.*")
	for _, path := range paths {
		f.Add(string(fileAt(f, path, spec.Options{}).Text))
	}
	f.Add(`job "a" { task "t" { service { tags = ["a",], meta { "k" = 1 } } } }`)
	f.Fuzz(fuzzRead)
}

func FuzzExpression(f *testing.F) {
	for expr := range knownTags {
		f.Add(expr)
	}
	f.Fuzz(func(t *testing.T, expr string) { fuzzRead(t, inService(declarations, "tags = "+expr)) })
}

func FuzzVarFile(f *testing.F) {
	f.Add("a = \"x\"\nb = [1, { c = true }]")
	f.Add(`{"a": ["x", 1e3]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if values, fault := parseVarFile([]byte(text)); (values == nil) == (fault == nil) {
			t.Errorf("values %v with fault %v", values, fault)
		}
	})
}

// BenchmarkThousandJobFiles reads files from disk, on all cores as the loader does. "parse only" is HCL's share.
func BenchmarkThousandJobFiles(b *testing.B) {
	dir := b.TempDir()
	models := []string{"01-names", "02-runtime-vars", "03-hcl2", "04-canary", "09-connect"}
	var paths []string
	for i := range 1000 {
		text := fileAt(b, filepath.Join("testdata", models[i%len(models)], "job.nomad.hcl"), spec.Options{}).Text
		paths = append(paths, write(b, filepath.Join(dir, fmt.Sprint(i, ".nomad")), string(text)))
	}
	run := func(name string, read func(*spec.File) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				var group errgroup.Group
				group.SetLimit(runtime.GOMAXPROCS(0))
				for _, path := range paths {
					group.Go(func() error {
						text, err := os.ReadFile(path)
						return errors.Join(err, read(&spec.File{Path: path, Root: dir, Text: text}))
					})
				}
				if err := group.Wait(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("read", func(file *spec.File) error { _, err := Read(file); return err })
	run("parse only", func(file *spec.File) error { _, _ = hclsyntax.ParseConfig(file.Text, "", hcl.InitialPos); return nil })
}
