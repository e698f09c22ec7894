package kubernetes_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"consul-auditor/internal/kubernetes"
	"consul-auditor/internal/testkit/testenv"
)

const credential = "planted-credential"

func serve(t *testing.T, handle http.HandlerFunc) (url string) {
	server := httptest.NewTLSServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func TestAFaultIsExplainedWithoutCredentials(t *testing.T) {
	token := fmt.Sprintf(`{"token": %q}`, credential)
	echoing := func(status int) string {
		return serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			const body = `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "message": %q}`
			fmt.Fprintf(w, body, status, r.Header.Get("Authorization"))
		})
	}
	keyPair := fmt.Sprintf(`{"client-certificate": %[1]q, "client-key": %[1]q}`, credential)
	fine := echoing(http.StatusOK)
	damaged := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept"), "protobuf") {
			fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}}`)
			return
		}
		// A list with a version and one item, whose metadata is whole and whose next field claims more bytes than there are.
		const list = "\x0a\x03\x12\x011" + "\x12\x07" + "\x0a\x03\x0a\x01a" + "\x1a\x7f"
		fmt.Fprintf(w, "k8s\x00\x12%c%s", len(list), list)
	})
	closed := httptest.NewServer(nil)
	closed.Close()
	plugin := `{"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "echo", "args": [%q]}}`

	for name, c := range map[string]struct{ kubeconfig, says string }{
		"empty":              {writeFile(t, ""), "there is no cluster to read"},
		"broken YAML":        {writeFile(t, "users:\n- user:\n    token: "+credential+": ["), "is not valid YAML at line 3"},
		"a token as a key":   {writeFile(t, "users: {{"+credential+": 1}: 2}"), "cannot be read"},
		"a key for a path":   {kubeconfigFor(t, fine, keyPair), "cannot be used"},
		"a token for a path": {kubeconfigFor(t, fine, fmt.Sprintf(`{"tokenFile": %q}`, credential)), "cannot be used"},
		"a plugin's output":  {kubeconfigFor(t, fine, fmt.Sprintf(plugin, `{"token": "`+credential+`"}`)), "credentials could not be had"},
		"a password in the address": {
			kubeconfigFor(t, strings.Replace(closed.URL, "//", "//"+credential+":"+credential+"@", 1), token),
			"cannot reach the API server",
		},
		"refused":           {kubeconfigFor(t, echoing(http.StatusUnauthorized), token), "does not accept the credentials"},
		"a proxy's error":   {kubeconfigFor(t, echoing(http.StatusBadGateway), token), "502 Bad Gateway"},
		"a damaged message": {kubeconfigFor(t, damaged, token), "is damaged"},
		"another server":    {kubeconfigFor(t, fine, token), "not that of a Kubernetes API server"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := kubernetes.NewLive(kubernetes.Options{Kubeconfig: c.kubeconfig}).Load(t.Context())
			testenv.Contains(t, fmt.Sprint(err), c.says)
			if strings.Contains(err.Error(), credential) {
				t.Errorf("it shows the credential: %v", err)
			}
		})
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	var followed atomic.Bool
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { followed.Store(true) })
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere, http.StatusFound) })
	_, err := kubernetes.NewLive(kubernetes.Options{Kubeconfig: kubeconfigFor(t, server, `{"token": "a"}`)}).Load(t.Context())
	testenv.Contains(t, fmt.Sprint(err), "302 Found")
	testenv.Same(t, followed.Load(), false)
}
