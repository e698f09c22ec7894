package finding_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/testenv"

	"pgregory.net/rapid"
)

func TestAnIndexPicksWhatARegularExpressionDoes(t *testing.T) {
	name := rapid.StringOfN(rapid.SampledFrom([]rune("abAéÉ-")), 0, 4, -1)
	glob := rapid.StringOfN(rapid.SampledFrom([]rune("abAéÉ-**")), 0, 4, -1)
	fits := func(glob, text string) bool {
		return glob == "" || regexp.MustCompile("(?i)^"+strings.ReplaceAll(glob, "*", ".*")+"$").MatchString(text)
	}
	testenv.Property(t, func(t *rapid.T) {
		var findings []*finding.Finding
		for n := range 40 {
			findings = append(findings, &finding.Finding{ID: fmt.Sprint(100 + n), Service: name.Draw(t, "service"), Node: name.Draw(t, "node")})
		}
		index := finding.NewIndex(findings)
		for range 5 {
			selector := finding.Selector{Service: glob.Draw(t, "services"), Node: glob.Draw(t, "nodes")}
			var got, want []string
			for _, f := range findings {
				if fits(selector.Service, f.Service) && fits(selector.Node, f.Node) {
					want = append(want, f.ID)
				}
			}
			for _, f := range index.Picked(&selector) {
				got = append(got, f.ID)
			}
			testenv.Same(t, slices.Sorted(slices.Values(got)), want)
		}
	})
}
