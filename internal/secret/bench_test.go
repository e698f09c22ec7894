package secret_test

import (
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/secret"
)

// BenchmarkInstance masks the tags and meta of one instance behind Traefik, with and without a credential.
func BenchmarkInstance(b *testing.B) {
	m := secret.New([]byte("key"), nil, nil)
	tags := []string{"http", "v1.4.2", "env=prod", "traefik.enable=true", "traefik.http.routers.web.rule=Host(`web.example.com`)"}
	meta := map[string]string{"external-source": "nomad", "version": "1.4.2", "metrics_path": "/metrics", "owner": "team@example.com"}
	for name, tags := range map[string][]string{"plain": tags, "credential": append(tags, "dsn=postgres://app:hunter2@db:5432/app")} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m.List("web", "tags", tags)
				for key, value := range meta {
					m.Field("web", "meta."+key, value)
				}
			}
		})
	}
}

// BenchmarkLongText shows that texts which make a search start again and again cost the same for each byte at any length.
func BenchmarkLongText(b *testing.B) {
	m := secret.New([]byte("key"), nil, nil)
	for _, piece := range []string{
		"a://b:", "@", "a:b@c:1 ", "http://a@", `\`, `"token":[`, ` token="`, "glc_-", "s.", "eyJ-", "-----BEGIN ", "$1$", "a=", `"Bearer `,
		"name=", "a://b:1 ", "curl -u ", " token: a", "Basic ", "hooks.slack.com/:",
	} {
		for _, size := range []int{10_000, 100_000} {
			text := "x " + strings.Repeat(piece, size/len(piece)) + "@"
			b.Run(fmt.Sprintf("%q/%d", piece, size), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					m.Text(text)
					m.Field("web", "tags", text)
				}
			})
		}
	}
}
