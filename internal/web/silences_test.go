package web

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer/html"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/browsertest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

const (
	testToken = "open-sesame"
	formType  = "application/x-www-form-urlencoded"
)

// driftedSite has one open finding, of which the receiver has heard. It gives its ID.
func driftedSite(t *testing.T) (*site, string) {
	_, s := afterwards(t, func(a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", `services: [{name: web, tags: ["zone=${any}", good]}]`)
		a.Cluster.Put(instance("web", "web-1", "zone=a", "good"))
	}, func(a *enginetest.Audit) {
		a.Cluster.Put(instance("web", "web-1", "zone=a", "bad"))
		pass(5 * time.Minute)
	})
	return s, s.idOf("tag-drift", "web")
}

// send makes a request with headers, given as names and values.
func send(t *testing.T, method, url, body string, headers ...string) answer {
	t.Helper()
	return get(t, url, func(r *http.Request) {
		r.Method = method
		r.Body = io.NopCloser(strings.NewReader(body))
		for at := 0; at < len(headers); at += 2 {
			r.Header.Set(headers[at], headers[at+1])
		}
	})
}

func silenceOf(id, reason, by string) string {
	body, _ := json.Marshal(map[string]string{"finding": id, "for": "2h", "reason": reason, "by": by})
	return string(body)
}

func (s *site) silences() []finding.Silence {
	silences, err := s.state.Silences(s.t.Context(), time.Time{})
	testenv.Must(s.t, err)
	return silences
}

func (s *site) awaitSilenced(id string, want bool) {
	testenv.Eventually(s.t, fmt.Sprint("silenced is ", want), func() bool { return (s.feed.latest.Load().Open[id].SilenceID != "") == want })
}

// behindProxy serves an origin under a path, and hides the Host that the browser named. It gives both URLs.
func behindProxy(t *testing.T, serve func(publicURL string) (origin string)) (proxyOrigin, publicURL string) {
	proxy := httptest.NewUnstartedServer(nil)
	proxyOrigin = "http://" + proxy.Listener.Addr().String()
	publicURL = proxyOrigin + "/tools/auditor"
	target, err := url.Parse(serve(publicURL))
	testenv.Must(t, err)
	proxy.Config.Handler = http.StripPrefix("/tools/auditor", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }})
	proxy.Start()
	t.Cleanup(proxy.Close)
	return proxyOrigin, publicURL
}

func TestSilencesAreOffByDefaultAndNeedAuthentication(t *testing.T) {
	s, id := driftedSite(t)
	origin := s.listen(Config{Token: testToken})
	send(t, http.MethodPost, origin+"/silences", silenceOf(id, "known", "ana"), "Authorization", "Bearer "+testToken).must(t, http.StatusNotFound)
	lacks(t, s.says("/findings/"+id, http.StatusOK, "auditor silence add "+id).body, `method="post"`)

	_, err := New(Config{Listen: "127.0.0.1:0", AllowSilences: true, State: s.state})
	testenv.Contains(t, fmt.Sprint(err), "needs AUDITOR_HTTP_TOKEN or serve.proxy_authenticates")
	_, err = New(Config{Listen: "127.0.0.1:0", AllowSilences: true, Token: testToken})
	testenv.Contains(t, fmt.Sprint(err), "needs a state file")
}

func TestSilenceRoutesRefuse(t *testing.T) {
	s, id := driftedSite(t)
	origin := s.listen(Config{Token: testToken, AllowSilences: true})
	const authorization, right = "Authorization", "Bearer " + testToken
	good := silenceOf(id, "known", "ana")
	send(t, http.MethodPost, origin+"/silences", good, authorization, right).must(t, http.StatusCreated)
	before := s.silences()

	routes := []struct{ method, path string }{
		{http.MethodPost, "/silences"}, {http.MethodDelete, "/silences/" + before[0].ID}, {http.MethodPost, "/silences/" + before[0].ID + "/end"},
	}
	for name, c := range map[string]struct {
		body    string
		headers []string
		want    int
	}{
		"no token":          {good, nil, http.StatusUnauthorized},
		"a wrong token":     {good, []string{authorization, "Bearer wrong"}, http.StatusUnauthorized},
		"another origin":    {good, []string{authorization, right, "Origin", "https://other.example"}, http.StatusForbidden},
		"a hidden origin":   {good, []string{authorization, right, "Origin", "null"}, http.StatusForbidden},
		"another site":      {good, []string{authorization, right, "Sec-Fetch-Site", "cross-site"}, http.StatusForbidden},
		"a sibling site":    {good, []string{authorization, right, "Sec-Fetch-Site", "same-site"}, http.StatusForbidden},
		"an oversized body": {good + strings.Repeat(" ", 64<<10), []string{authorization, right}, http.StatusRequestEntityTooLarge},
		"no JSON":           {"[", []string{authorization, right}, http.StatusBadRequest},
		"a long reason":     {silenceOf(id, strings.Repeat("x", 501), "ana"), []string{authorization, right}, http.StatusBadRequest},
		"a long name":       {silenceOf(id, "known", strings.Repeat("x", 101)), []string{authorization, right}, http.StatusBadRequest},
	} {
		t.Run(name, func(t *testing.T) {
			for _, route := range routes {
				send(t, route.method, origin+route.path, c.body, c.headers...).must(t, c.want)
			}
		})
	}
	for body, want := range map[string]string{
		silenceOf(id, " ", "ana"):              "needs a reason",
		silenceOf(id, "known", ""):             "needs a name",
		strings.Replace(good, "2h", "400d", 1): "at most 365 days",
		strings.Replace(good, "2h", "soon", 1): `"for"`,
	} {
		send(t, http.MethodPost, origin+"/silences", body, authorization, right).must(t, http.StatusBadRequest, want)
	}
	send(t, http.MethodPost, origin+"/silences", silenceOf("*", "known", "ana"), authorization, right).must(t, http.StatusNotFound)
	send(t, http.MethodDelete, origin+"/silences/01234567", "", authorization, right).must(t, http.StatusNotFound)
	send(t, http.MethodGet, origin+routes[2].path, "", authorization, right).must(t, http.StatusMethodNotAllowed)
	testenv.Same(t, s.silences(), before)
}

func TestSilenceOverHTTPRecordsWhoAndWhyAsText(t *testing.T) {
	s, id := driftedSite(t)
	origin := s.listen(Config{Token: testToken, AllowSilences: true})
	headers := []string{"Authorization", "Bearer " + testToken, "Content-Type", formType} // As curl sends it.
	const hostile = "<img src=x onerror=alert(1)> \x1b[31m [a](http://b) '); DROP TABLE silences; --\n# password=hunter2hunter2"
	created := send(t, http.MethodPost, origin+"/silences", silenceOf(id, hostile, "<b>ana</b>"), headers...)
	created.must(t, http.StatusCreated)
	silence := s.silences()[0]
	testenv.Same(t, created.body, `{"id":"`+silence.ID+"\"}\n")
	testenv.Same(t, silence.Until.Sub(silence.Since), 2*time.Hour)
	s.awaitSilenced(id, true)

	send(t, http.MethodDelete, origin+"/silences/"+silence.ID, `{"by": "bo", "reason": "fixed"}`, headers...).must(t, http.StatusOK, silence.ID)
	s.awaitSilenced(id, false)
	send(t, http.MethodDelete, origin+"/silences/"+silence.ID, "", headers...).must(t, http.StatusNotFound)
	for _, path := range []string{"/findings/" + id, "/changes", "/services/web"} {
		page := s.says(path, http.StatusOK, "by <b>ana</b> until", "<img src=x onerror=alert(1)>", "<masked:", "by bo: fixed")
		lacks(t, page.body, "<img", "<b>ana", "\x1b", "hunter2")
	}
	var rendered strings.Builder
	markdown := goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(html.WithUnsafe()))
	testenv.Must(t, markdown.Convert([]byte(s.get("/findings/"+id+"?format=markdown").body), &rendered))
	testenv.Contains(t, rendered.String(), "<strong>silenced</strong>", "<strong>unsilenced</strong>", "&lt;img")
	lacks(t, rendered.String(), "<img", "<a ", "<b>", "<h1", "\x1b", "hunter2")
}

func TestSilenceBehindAProxyTrustsOnlyThePublicOrigin(t *testing.T) {
	s, id := driftedSite(t)
	proxyOrigin, public := behindProxy(t, func(publicURL string) string {
		return s.listen(Config{ProxyAuthenticates: true, AllowSilences: true, PublicURL: publicURL})
	})
	form := url.Values{"finding": {id}, "for": {"1d"}, "reason": {"known"}, "by": {"ana"}}.Encode()
	send(t, http.MethodPost, public+"/silences", form, "Content-Type", formType, "Origin", "https://other.example").must(t, http.StatusForbidden)
	testenv.Same(t, len(s.silences()), 0)
	send(t, http.MethodPost, public+"/silences", form, "Content-Type", formType, "Origin", proxyOrigin).must(t, http.StatusOK, "End the silence")
}

func TestBrowserSilencesAFindingAndEndsThatBehindAProxy(t *testing.T) {
	s, id := driftedSite(t)
	proxyOrigin, public := behindProxy(t, func(publicURL string) string {
		return s.listen(Config{ProxyAuthenticates: true, AllowSilences: true, PublicURL: publicURL})
	})
	b := browsertest.New(t, proxyOrigin)
	b.Open(public + "/findings/" + id)
	b.Says("#story", "first symptom", "test heard: opened")
	b.Await(`[...document.querySelectorAll("#story mark")].map(m => m.textContent).filter(text => text.includes("zone"))`, "")
	opened := b.Eval(`document.querySelector("#verdict p").textContent`)

	b.Type("reason", "<i>in review</i>")
	b.Type("by", "ana\r")
	b.Says("#silences", "Silenced by ana from "+time.Now().UTC().Format(time.DateOnly), "<i>in review</i>")
	b.Await("location.href", public+"/findings/"+id+"#silences")
	b.Says("#verdict", "Silenced", strings.Replace(opened, "Since", "Open since", 1))

	b.Eval(`document.querySelector("#silences [name=by]").value = "bo"`)
	b.Click(".unsilence")
	b.Says("#story", "unsilenced", "by bo")
	b.Await(`document.querySelector("#verdict h1").textContent`, "Open")
	b.Await("location.href", public+"/findings/"+id+"#silences")
}

func TestKeptAndDownloadedReportsHoldNoFormThatSends(t *testing.T) {
	s, _ := driftedSite(t)
	archive := NewArchive("", 2)
	saveAt(t, archive, 1)
	origin := s.listen(Config{ProxyAuthenticates: true, AllowSilences: true, Archive: archive})
	past := "/reports/audit-20270102T100100Z-2e-2w-1i.html"
	for _, path := range []string{"/report.html", past, past + "?download"} {
		page := get(t, origin+path)
		page.must(t, http.StatusOK, "form-action &#39;none&#39;")
		// The search box, which filters in place, is the only one.
		testenv.Same(t, strings.Count(page.body, "<form"), strings.Count(page.body, `<form id="filters" role="search" hidden>`))
		lacks(t, page.body, `method="post"`, "silences")
	}
}
