"""The server of `mcp_app` behind OAuth, with its authorization server at /auth. `erase` needs the scope "write".

A refresh token works once, and a second use revokes every token. The client "worker" is registered, with `SECRET`.
Options, which can change while it runs: `resource_metadata` and `issuer_metadata`, fields to replace;
`epoch`, a change of which ends all access tokens; `revoked`; `declines`.
"""

import asyncio
import base64
import hashlib
import itertools
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from . import mcp_app

SECRET = "planted-client-secret"


class Authority:
    def __init__(self, origin, options):
        self.app, self.facts = mcp_app.build(origin, options)
        self.origin, self.options, self.issuer = origin, options, f"{origin}/auth"
        self.numbers = itertools.count(1)
        self.codes, self.access, self.refresh = {}, {}, {}

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        unread = [{"type": "http.request", "body": await request.body()}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await (await self.answer(request) or self.app)(scope, receive_again, send)

    async def answer(self, request):
        match request.url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                fields = {"resource": self.facts["url"], "authorization_servers": [self.issuer]}
                return JSONResponse(fields | self.options.get("resource_metadata", {}))
            case "/.well-known/oauth-authorization-server/auth":
                names = ("authorization", "token", "registration", "revocation")
                fields = {f"{name}_endpoint": f"{self.issuer}/{name}" for name in names}
                fields |= {"issuer": self.issuer, "code_challenge_methods_supported": ["S256"]}
                fields["token_endpoint_auth_methods_supported"] = ["client_secret_post", "none"]
                return JSONResponse(fields | self.options.get("issuer_metadata", {}))
            case "/auth/registration":
                return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
            case "/auth/authorization":
                asked = self.codes[code := f"code-{next(self.numbers)}"] = request.query_params
                outcome = {"error": "access_denied"} if self.options.get("declines") else {"code": code}
                return RedirectResponse(f"{asked['redirect_uri']}?{urlencode(outcome | {'state': asked['state']})}")
            case "/auth/token":
                return await self.token(await request.form())
            case "/auth/revocation":
                self.access.clear()
                return Response()
            case "/mcp":
                return self.guard(request, "read write" if b'"erase"' in await request.body() else "read")
        return Response(status_code=404)

    def guard(self, request, needed):
        scopes, epoch = self.access.get(request.headers.get("authorization"), ("", "none"))
        metadata = f"{self.origin}/.well-known/oauth-protected-resource/mcp"
        challenge = f'Bearer scope="{needed}", resource_metadata="{metadata}"'
        if epoch != self.options.get("epoch") or self.options.get("revoked"):
            return Response(None, 401, {"www-authenticate": challenge})
        if not set(needed.split()) <= set(scopes.split()):
            return Response(None, 403, {"www-authenticate": f'{challenge}, error="insufficient_scope"'})
        return None

    async def token(self, form):
        if form.get("client_id") in (None, "worker") and form.get("client_secret") != SECRET:
            return JSONResponse({"error": "invalid_client"}, 401)
        scopes = form.get("scope", "")
        if form["grant_type"] == "authorization_code":
            asked, digest = self.codes.pop(form["code"]), hashlib.sha256(form["code_verifier"].encode()).digest()
            is_proven = base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]
            scopes = asked.get("scope", "") if is_proven else None
        elif form["grant_type"] == "refresh_token":
            scopes = self.refresh.pop(form["refresh_token"], None)
            await asyncio.sleep(0.2)  # Long enough for another client to try the same token.
        if scopes is None or self.options.get("revoked"):
            self.access.clear()
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = (f"planted-{kind}-{next(self.numbers)}" for kind in ("access", "refresh"))
        self.access[f"Bearer {access}"], self.refresh[refresh] = (scopes, self.options.get("epoch")), scopes
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "scope": scopes}
        return JSONResponse(tokens | {"expires_in": 3600})


def build(origin, options):
    authority = Authority(origin, options)
    return authority, authority.facts
