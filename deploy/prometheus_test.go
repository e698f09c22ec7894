package deploy_test

import (
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAlertRules(t *testing.T) {
	promtool := testenv.Tool(t, "promtool")
	run(t, exec.Command(promtool, "check", "rules", "--lint-fatal", "prometheus/serve.rules.yaml", "prometheus/cronjob.rules.yaml"))
	run(t, exec.Command(promtool, "test", "rules", "prometheus/testdata/alerts.yaml"))
}

func TestAlertRulesUseMetricsThatServeHas(t *testing.T) {
	consul, address := consultest.Start(t, consultest.Options{}), freeAddress(t)
	serve := exec.Command(testenv.Auditor(t), "serve", "--no-state", "--http-addr", consul.Addr, "--listen", address)
	serve.Env = []string{}
	background(t, serve)
	page(t, "http://"+address+"/readyz", http.StatusOK)
	metrics := page(t, "http://"+address+"/metrics", http.StatusOK)

	// The rules' own tests add the labels that a scrape would.
	scraped := regexp.MustCompile(`(job|instance)="\w+"| `)
	files := read(t, "prometheus/serve.rules.yaml") + read(t, "prometheus/testdata/alerts.yaml")
	selectors := regexp.MustCompile(`(auditor_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(files, -1)
	if len(selectors) == 0 {
		t.Fatal("the rules name no metric")
	}
	for _, selector := range selectors {
		series := strings.Join(regexp.MustCompile(`(?m)^`+selector[1]+`\b.*`).FindAllString(metrics, -1), "\n")
		wantText(t, series, append(strings.Split(scraped.ReplaceAllString(selector[2], ""), ","), selector[1])...)
	}
}
