// Preloaded into the npm servers, which would otherwise listen on every interface.
const dns = require("node:dns");
const net = require("node:net");
const { listen } = net.Server.prototype;
const { lookup } = dns;
net.Server.prototype.listen = function (port, ...rest) {
  // Given a host, Node binds only after a look-up, and some callers read the port at once.
  dns.lookup = (address, options, found) => (found ? found(null, [{ address, family: 4 }]) : options(null, address, 4));
  try {
    return listen.call(this, Number(port), "127.0.0.1", rest.find((it) => typeof it === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
