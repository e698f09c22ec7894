package rules_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"
)

// eachProductNode visits the syntax of every file that is built into the auditor.
func eachProductNode(t *testing.T, visit func(file string, node ast.Node)) {
	for _, root := range []string{"../../../cmd", "../../../internal"} {
		testenv.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "testkit") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				for node := range ast.Preorder(file) {
					visit(path, node)
				}
			}
			return err
		}))
	}
}

func TestOnlyItsOwnFileKnowsARulesID(t *testing.T) {
	filesByText := map[string][]string{}
	eachProductNode(t, func(file string, node ast.Node) {
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value)
			filesByText[text] = append(filesByText[text], filepath.Base(file))
		}
	})
	for _, rule := range rules.All {
		testenv.Same(t, slices.Compact(filesByText[rule.ID]), []string{strings.ReplaceAll(rule.ID, "-", "_") + ".go"})
	}
}

func TestNoLogicReadsAMessage(t *testing.T) {
	eachProductNode(t, func(file string, node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		// One lays messages out, and the other rewords those of a parser.
		if !ok || strings.Contains(file, "internal/report/") || strings.Contains(file, "internal/yamlfile/") {
			return
		}
		function, ok := call.Fun.(*ast.SelectorExpr)
		if !ok || !slices.Contains([]string{"Contains", "HasPrefix", "HasSuffix", "Cut", "Index", "MatchString"}, function.Sel.Name) {
			return
		}
		for _, argument := range call.Args {
			if field, ok := argument.(*ast.SelectorExpr); ok && slices.Contains([]string{"Message", "Advice", "Why", "Cause"}, field.Sel.Name) {
				t.Errorf("%s calls %s on a %s", file, function.Sel.Name, field.Sel.Name)
			}
		}
	})
}

func TestARuleThatAnOverrideTurnsOnGetsItsEvidence(t *testing.T) {
	auditor := audit.Auditor{Rules: rules.All, Settings: audit.Settings{Rules: map[string]audit.RuleSettings{"node-identity": {Off: true}}}}
	testenv.Same(t, auditor.Needs(evidence.Members), false)
	auditor.Settings.Overrides = []audit.Override{{
		Selector: finding.Selector{Rule: "node-identity", Node: "db-*"}, RuleSettings: audit.RuleSettings{Severity: finding.Error},
	}}
	testenv.Same(t, auditor.Needs(evidence.Members), true)
}

func TestEachExplanationHasOneExample(t *testing.T) {
	for _, rule := range rules.All {
		if count := strings.Count(rule.Explanation, "\n\nExample: "); count != 1 {
			t.Errorf("%s has %d examples", rule.ID, count)
		}
	}
}
