// One stage of the chain. Every worker but the last has a service binding, NEXT, to the one after.
export default {
  async fetch(request, env) {
    const body = new Uint8Array(await request.arrayBuffer());
    body[0] += 1;
    // Returning the next response unread lets workerd pass it back without entering JavaScript.
    return env.NEXT ? env.NEXT.fetch("http://next/", { method: "POST", body }) : new Response(body);
  },
};
