"""Inputs on which a faster path is fitted to a model, and others on which it is then checked."""

from PIL import Image

# They differ in subject, length and script, since a path must hold for whatever users send.
FITTING = (
    "I ordered a blue jacket three weeks ago and it still hasn't arrived. Where is my parcel?",
    "Why was I charged twice for the same payment?",
    "can you reset my password",
    "The committee voted on Tuesday to delay the bill, citing doubts about its cost to hospitals.",
    "Lovely staff, but the soup was cold and we waited 45 minutes for a table. Never again!",
    "ERROR 502: upstream timed out at https://api.example.com/v2/items?id=7731",
    "Thanks",
    "How do plants turn sunlight into energy?",
    "She scored in the last minute, and the home side won the cup for the first time since 1987.",
    "Bonjour, je n'ai pas reçu ma facture. Können Sie mir helfen?",
    "Please cancel my subscription and send the money back to my account.",
    "The app crashes when I open the camera on my new phone",
    "Shares fell 3.2% after the company cut its forecast for oil and gas.",
    "set an alarm for six tomorrow morning",
    "我的订单在哪里 Где мой заказ",
    "He is a painter and novelist, born in a small village near the river, who wrote about war.",
)

CHECKING = (
    "ok",
    "My card doesn't work in shops abroad.",
    "what time do the stores close on sundays in winter",
    "Is there a fee if I change the delivery address after checkout?",
    "WORST SERVICE EVER!!! 0/10 🙁",
    "Invoice #A-20931, £1,249.00, due 03/11",
    "No puedo entrar en mi cuenta. 谢谢",
    "Researchers have found that the drug lowers blood pressure in older patients, although the"
    " trial was small and lasted only a month.",
    "The printer on the second floor is jammed again",
)


def probe_images() -> list[Image.Image]:
    """Make images that are smooth, finely detailed and blank."""
    ring, ramp = Image.radial_gradient("L"), Image.linear_gradient("L")
    fractal = Image.effect_mandelbrot(ring.size, (-0.8, 0.05, -0.7, 0.15), 200)
    bands = [(ring, ramp, ring), (fractal, ring, ramp), (fractal,) * 3]
    return [*(Image.merge("RGB", each) for each in bands), Image.new("RGB", ring.size, "white")]
