package configentry

import "testing"

func TestOnlyANearNameIsSuggested(t *testing.T) {
	for word, want := range map[string]string{"biling": `; the nearest name is "billing"`, "ledger": "", "search": ""} {
		if got := Suggest("name", word, []string{"consul", "billing", "web"}); got != want {
			t.Errorf("for %s: %q, want %q", word, got, want)
		}
	}
}
