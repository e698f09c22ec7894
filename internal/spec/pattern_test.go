package spec_test

import (
	"regexp"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/testenv"
)

func TestAPatternMatchesAsARegularExpressionWould(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		template, expression := "", "^"
		for _, part := range rapid.SliceOfN(rapid.SampledFrom([][2]string{{"a", "a"}, {"ab", "ab"}, {"${x}", ".*"}, {"$${x}", `\$\{x\}`}}), 0, 5).Draw(t, "parts") {
			template, expression = template+part[0], expression+part[1]
		}
		text := rapid.StringMatching(`(a|b|\$\{x\}){0,6}`).Draw(t, "text")
		if got, want := spec.Template(template).Match(text), regexp.MustCompile(expression+"$").MatchString(text); got != want {
			t.Fatalf("%q on %q is %t", template, text, got)
		}
	})
}
